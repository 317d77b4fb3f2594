//! What the gates add to a dispatch whose decision is cached: the peer's lock, the directory and
//! cache look-ups, the verdict and its counter.

use criterion::{Criterion, criterion_group, criterion_main};

fn cache_hit(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let mut delegates = runtime
        .block_on(epochgate::test_hooks::cache_hit())
        .unwrap();
    criterion.bench_function("verdict with cache look-up", |bencher| {
        bencher.iter(|| assert!(delegates()))
    });
}

criterion_group!(benches, cache_hit);
criterion_main!(benches);
