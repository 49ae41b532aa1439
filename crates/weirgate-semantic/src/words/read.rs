//! Reads tokens as words, each with the small words that lead up to it.

use std::collections::BTreeSet;

use super::english::{self, Class};
use super::tokens::Token;

#[derive(Debug, Default)]
pub(super) struct Word {
    pub(super) text: String,
    pub(super) kind: Kind,
    /// The prepositions or the conjunction before it.
    pub(super) link: String,
    pub(super) owner: String,
    pub(super) follows_pause: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    /// An English word, as its stem.
    Name,
    /// A number, an identifier, or a word of another script, as it was typed.
    Literal,
    /// Grammar or a symbol, which never moves.
    #[default]
    Fixed,
}

/// The words, and the tenses and moods that they are in.
pub(super) fn read(tokens: &[Token]) -> (Vec<Word>, BTreeSet<&'static str>) {
    let (mut words, mut moods, mut word) = (Vec::new(), BTreeSet::new(), Word::default());
    let text_at = |index: usize| tokens.get(index).map_or("", |token| &token.text);
    for (index, Token { text, follows_pause }) in tokens.iter().enumerate() {
        word.follows_pause |= follows_pause;
        // What leads up to nothing, or to a symbol, is a word itself: `log in`, `a + b`.
        let leads = text_at(index + 1).starts_with(char::is_alphanumeric)
            && !(text == "a" && english::takes_letter(text_at(index.wrapping_sub(1))));
        match english::class(text) {
            // `tell me an address` does not ask for mine, but `how to find an address` may.
            Some(Class::Filler)
                if leads
                    && matches!(&**text, "a" | "an")
                    && !words.is_empty()
                    && text_at(0) != "how" =>
            {
                word.owner += "a"
            }
            Some(Class::Filler) if leads => {}
            Some(Class::Mood(mood)) if leads => drop(moods.insert(mood)),
            // `what is my address` does not ask what an address is.
            Some(Class::Owner) if leads && !words.is_empty() => word.owner += text,
            Some(Class::Link) if leads => word.link = [&*word.link, text].join(" ").trim().into(),
            class => {
                (word.text, word.kind) = match class {
                    None if text.bytes().all(|byte| byte.is_ascii_lowercase()) => {
                        (english::stem(text), Kind::Name)
                    }
                    None if text.starts_with(char::is_alphanumeric) => {
                        (text.clone(), Kind::Literal)
                    }
                    _ => (text.clone(), Kind::Fixed),
                };
                words.push(std::mem::take(&mut word));
            }
        }
    }
    (words, moods)
}
