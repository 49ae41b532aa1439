//! A quota that parses prints and parses back, and is either refused or enforced.

#![no_main]

use weirgate::{Enforcer, ManualClock, Quota};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(quota) = text.parse::<Quota>() else { return };
    assert_eq!(quota.to_string().parse(), Ok(quota));

    if let Ok(enforcer) = Enforcer::builder("fuzz").quota(quota).clock(ManualClock::new()).build() {
        let enforcer = enforcer.sync().unwrap();
        assert!(enforcer.enforce("key", quota.limit()).allowed());
        assert!(!enforcer.enforce("key", 1).allowed());
    }
});
