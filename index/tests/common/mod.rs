use proptest::test_runner::{Config, RngSeed};

pub(crate) fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(61), failure_persistence: None, ..Config::default() }
}
