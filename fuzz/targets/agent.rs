#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| epochgate::test_hooks::agent::check(input));
