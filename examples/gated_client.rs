//! A hyper client with the gates built in: `cargo run --example gated_client -- CONFIG URL`.

use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tower::{ServiceBuilder, ServiceExt};

#[tokio::main]
async fn main() -> Result<(), tower::BoxError> {
    let [_, config, url] =
        <[String; 3]>::try_from(std::env::args().collect::<Vec<_>>()).or(Err("give CONFIG URL"))?;
    let node = epochgate::Node::start(config).await?;
    let client = ServiceBuilder::new()
        .layer(node.gate_layer()?)
        .service(Client::builder(TokioExecutor::new()).build_http());
    let (head, body) = client
        .oneshot(http::Request::post(url).body("a short task".to_owned())?)
        .await?
        .into_parts();
    println!(
        "{:?}: {:?}",
        head.headers["federation-status"],
        body.collect().await?.to_bytes()
    );
    node.stop().await
}
