//! The word check alone, under a model to which all texts look the same.

use weirgate_semantic::SemanticCache;

use crate::support::{Fake, matches, near_misses};

fn undiscerning() -> SemanticCache {
    Fake::bag_of_words().turn_into(|_| Ok(Some(vec![1.0]))).cache().build().unwrap()
}

#[tokio::test]
async fn other_wordings_of_one_question_agree() {
    let cache = undiscerning();
    for (one, two) in [
        ("hotels in mumbai", "mumbai hotels"),
        ("hotels in mumbai", "  Hotels in  Mumbai?\n"),
        ("how do I reset my password", "How can I reset the password?"),
        ("what's the best way to learn Rust", "how to learn rust"),
        ("what is the capital of France", "France’s capital"),
        ("flights from paris to rome", "flights to rome from paris"),
        ("flights from paris to rome", "paris to rome flights"),
        ("difference between TCP and UDP", "differences between UDP and TCP"),
        ("recipes with eggs, rice and peas", "recipes with peas, eggs and rice"),
        ("I can't log in", "I can not log in"),
        ("weather on May 4", "weather on 4 May"),
        ("c++ string split", "please, c++ string split"),
    ] {
        assert_eq!(matches(&cache, one, two).await, [true; 2], "{one} | {two}");
    }
}

#[tokio::test]
async fn near_misses_do_not() {
    let cache = undiscerning();
    let layouts = [("if x:\n    y\nz", "if x:\n    y\n    z"), ("the", "an"), ("?", "??")];
    for (one, two) in near_misses().chain(layouts) {
        assert_eq!(matches(&cache, one, two).await, [false; 2], "{one} | {two}");
    }
}

#[tokio::test]
async fn any_two_texts_get_one_verdict_in_either_order() {
    let words: Vec<_> =
        "cat dogs in of to from and or , the a my can was not why 4 may 's é - ' really"
            .split(' ')
            .collect();
    let (cache, mut random, mut agreed) = (undiscerning(), fastrand::Rng::with_seed(8), 0);
    for _ in 0..1_000 {
        let mut text: Vec<_> =
            (0..random.usize(1..8)).map(|_| words[random.usize(..words.len())]).collect();
        let (one, turn) = (text.join(" "), random.usize(..text.len()));
        text.rotate_left(turn);
        let [there, back] = matches(&cache, &one, &text.join(" ")).await;
        assert_eq!(there, back, "{one} | {text:?}");
        agreed += usize::from(there);
    }
    assert!((100..900).contains(&agreed), "{agreed}");
}
