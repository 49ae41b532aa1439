//! The little English that the word check knows. Any other word must match.

/// What a small word does in a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// It adds nothing before another word.
    Filler,
    /// It sets this tense or mood, wherever it stands.
    Mood(&'static str),
    /// It says whose the next word is.
    Owner,
    /// It ties the next word to what came before.
    Link,
    /// A pronoun, a negation, a conjunction or a question word.
    Grammar,
}

pub(super) fn class(word: &str) -> Option<Class> {
    Some(match word {
        "a" | "an" | "the" | "some" | "any" | "am" | "is" | "are" | "be" | "do" | "does" => {
            Class::Filler
        }
        "was" | "were" | "did" => Class::Mood("was"),
        "can" | "could" => Class::Mood("can"),
        "will" | "would" => Class::Mood("will"),
        "shall" | "should" => Class::Mood("should"),
        "my" | "your" | "his" | "its" | "our" | "their" => Class::Owner,
        "about" | "above" | "across" | "after" | "against" | "among" | "and" | "around" | "as"
        | "at" | "before" | "behind" | "below" | "between" | "by" | "during" | "for" | "from"
        | "in" | "inside" | "into" | "near" | "of" | "on" | "onto" | "or" | "outside" | "over"
        | "per" | "since" | "through" | "to" | "under" | "until" | "via" | "vs" | "with"
        | "within" | "without" => Class::Link,
        "i" | "me" | "you" | "he" | "him" | "she" | "her" | "it" | "we" | "us" | "they"
        | "them" | "no" | "not" | "never" | "nor" | "neither" | "except" | "only" | "than"
        | "but" | "if" | "unless" | "then" | "because" | "while" | "how" | "what" | "when"
        | "where" | "which" | "who" | "why" | "that" | "there" => Class::Grammar,
        _ => return None,
    })
}

/// Links whose two sides are equals.
pub(super) fn is_pairing(link: &str) -> bool {
    matches!(link, "and" | "or" | "vs")
}

/// Links that a compound can stand for: `hotels in mumbai` are `mumbai hotels`.
pub(super) fn is_loose(link: &str) -> bool {
    matches!(link, "in" | "on" | "at" | "of" | "for" | "about" | "with")
}

/// Links that people swap freely: `the salary of a nurse`, `the salary for a nurse`.
pub(super) fn are_alike(one: &str, two: &str) -> bool {
    matches!((one.min(two), one.max(two)), ("for" | "in", "of") | ("in", "on") | ("at", "in"))
}

/// Goes by the stem.
pub(super) fn is_adverb(stem: &str) -> bool {
    stem.ends_with("li") || matches!(stem, "also" | "however" | "later" | "todai" | "twic")
}

pub(super) fn is_month(word: &str) -> bool {
    "january february march april may june july august september october november december"
        .split(' ')
        .any(|month| month == word)
}

/// Nouns that a letter names, so that the `a` of `vitamin a` is no article.
pub(super) fn takes_letter(noun: &str) -> bool {
    "block class column gate grade group hepatitis influenza model option part plan series terminal \
     type vitamin zone"
        .split(' ')
        .any(|listed| listed == noun)
}

/// Phrases, and what is read in their place. The first that fits is used.
///
/// `^` is the text's start and `$` its end; `|` is a choice, and a word with `?` may be left out.
pub(super) const REWRITES: &[(&str, &str)] = &[
    ("^ how do|does|can|could|should|shall|would i|you|we|one", "how to"),
    ("^ what|which is|are some? of? the|a? best|good? way|ways to|of|for", "how to"),
    ("^ what can|should|do i do to", "how to"),
    ("^ where do|does|can|could i|you|one", "where to"),
    ("^ what does it feel like", "it like"),
    ("^ what|which is|are some of", ""),
    ("^ what|which is|are all the", ""),
    ("^ what|which one? is|are", ""),
    ("^ which", "what"),
    ("is|are there", "is"),
    ("in the? world $", ""),
    ("and? why or? why? not? $", ""),
    ("really|actually|ever|please", ""),
    ("located|situated in|at|on", "in"),
    ("has|have|had been", "was"),
    ("&", "and"),
    ("versus", "vs"),
    ("into", "to"),
    ("below", "under"),
    ("has", "have"),
    ("become|being", "be"),
    ("favourite", "favorite"),
];

/// Spells a contraction out. A possessive loses its ending: `france's capital` is `france capital`.
pub(super) fn expand(token: &str) -> [&str; 2] {
    let Some((start, ending)) = token.split_once(['\'', '’']) else { return [token, ""] };
    match (&*start.to_ascii_lowercase(), ending) {
        ("can", "t") => [start, "not"],
        ("won", "t") => ["will", "not"],
        (_, "t") => start.strip_suffix('n').map_or([token, ""], |verb| [verb, "not"]),
        ("i", "m") => [start, "am"],
        (lower, "s") if class(lower).is_some() => [start, "is"],
        (_, "s") => [start, ""],
        _ => [token, ""],
    }
}

/// Takes off `-s` and `-ing`, unless no word would be left: `https` and `ios` stay whole.
pub(super) fn stem(mut word: &str) -> String {
    let is_word = |stem: &&str| stem.len() >= 3 && stem.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    for ending in ["s", "ing", "e"] {
        word = word.strip_suffix(ending).filter(is_word).unwrap_or(word);
    }
    word.strip_suffix('y').map_or(word.into(), |start| format!("{start}i"))
}
