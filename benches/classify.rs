//! Classifying a body takes time in proportion to its size, and builds no JSON tree.
//! Parsing the same body into a tree is measured beside it.

use std::{hint::black_box, time::Instant};

use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const SIZES_KIB: [usize; 4] = [4, 64, 1024, 16 * 1024];

fn main() {
    println!(
        "{:>9}  {:>9}  {:>14}  {:>11}  {:>13}",
        "body", "ns a byte", "against 4 KiB", "peak heap", "a tree's heap"
    );
    let mut smallest = None;
    for kib in SIZES_KIB {
        let body = call_of(kib << 10);
        let classify = || {
            assert_eq!(
                epochgate::test_hooks::classify(true, "/", black_box(&body)),
                Ok(Some("add".to_owned()))
            )
        };
        let heap = peak_heap(classify);
        let tree = peak_heap(|| drop(serde_json::from_slice::<serde_json::Value>(&body).unwrap()));
        let per_byte = best_nanoseconds(classify, (16 << 10) / kib) / body.len() as f64;
        let ratio = per_byte / *smallest.get_or_insert(per_byte);
        println!("{kib:>5} KiB  {per_byte:>9.2}  {ratio:>13.2}x  {heap:>9} B  {tree:>11} B");
    }
}

/// The worst case for a tree: many small values, with the tool's name after them all.
fn call_of(size: usize) -> Vec<u8> {
    let item = r#"{"k":[1,"v"]},"#;
    let items = item.repeat(size / item.len());
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"arguments":[{items}0],"name":"add"}}}}"#)
        .into()
}

fn peak_heap(work: impl FnOnce()) -> usize {
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    work();
    HEAP.peak_usage() - before
}

fn best_nanoseconds(work: impl Fn(), repeats: usize) -> f64 {
    let round = |_| {
        let started = Instant::now();
        (0..repeats).for_each(|_| work());
        started.elapsed().as_nanos() as f64 / repeats as f64
    };
    (0..7).map(round).fold(f64::INFINITY, f64::min)
}
