//! An axum server with the fence built in: `cargo run --example fenced_server -- CONFIG ADDRESS`.

use axum::{Router, http::HeaderMap, routing::post};

#[tokio::main]
async fn main() -> Result<(), tower::BoxError> {
    let [_, config, address] = <[String; 3]>::try_from(std::env::args().collect::<Vec<_>>())
        .or(Err("give CONFIG ADDRESS"))?;
    let node = epochgate::Node::start(config).await?;
    let app = Router::new()
        .route("/summarize", post(summarize))
        .layer(node.fence_layer()?);
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("{}", listener.local_addr()?.port());
    axum::serve(listener, app)
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await?;
    node.stop().await
}

async fn summarize(headers: HeaderMap, text: String) -> String {
    let caller = headers
        .get("federation-org")
        .and_then(|org| org.to_str().ok())
        .unwrap_or("a stranger");
    format!("{caller} sent {} words", text.split_whitespace().count())
}
