//! A flattened text as a list of pieces, which are cut where an included file ends.
//!
//! Units whose texts start with the same pieces can share a compiler up to there. The name of a file counts only where
//! that file has text of its own, so `a.cpp` and `b.cpp` share the header that each of them includes first.

use std::sync::Arc;

use engine::Digest;
use foldhash::HashMap;
use memchr::memmem;

use super::{
    lex::{Kind, Token, tokens},
    marker::{Marker, quoted},
    split::{Split, is_head},
};

#[derive(Clone, Default, PartialEq)]
pub struct Piece {
    pub text: Vec<u8>,
    /// Equal for pieces that mean the same to the compiler.
    pub identity: [u8; 32],
    /// How many conditionals and included files are open at its end. Each such conditional is on its taken branch.
    pub open_conditionals: usize,
    pub open_files: usize,
    /// For each file that it includes, the file and line of the `#include`.
    pub includers: Vec<(String, usize)>,
    head_use: HeadUse,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum HeadUse {
    #[default]
    None,
    Named,
    HasCode,
}

/// The last piece of a unit's text is never shared.
pub type Text = Vec<Arc<Piece>>;

impl Piece {
    /// For text of wavekiln's own, at whose end so many conditionals are open.
    pub fn within(open_conditionals: usize, text: Vec<u8>) -> Arc<Self> {
        Arc::new(Self { identity: Digest::of(&text).hash, text, open_conditionals, ..Self::default() })
    }
}

/// A head with its headers, which several sources may have.
pub struct Flattened(Vec<Arc<Piece>>);

impl Flattened {
    pub fn parse(text: &[u8]) -> Self {
        let mut cutter = Cutter::default();
        let (mut copied, mut is_in_wrapper) = (0, false);
        for token in tokens(text) {
            let line_end = text.len().min(token.end() + 1);
            if is_wrapper(&token) {
                // The directives that clang has dealt with stand between two such lines. A marker follows.
                if !is_in_wrapper {
                    cutter.piece.text.extend(&text[copied..token.start]);
                }
                (copied, is_in_wrapper) = (line_end, token.directive() == b"if");
            } else if is_in_wrapper {
            } else if let Some(marker) = Marker::parse(&token) {
                cutter.piece.text.extend(&text[copied..token.start]);
                cutter.start_run(&marker);
                copied = token.start;
            } else {
                cutter.note(&token);
            }
        }
        cutter.piece.text.extend(&text[copied..]);
        cutter.end_run();
        cutter.end_piece();
        Self(cutter.pieces)
    }

    /// Keeps one copy of each piece for many heads, which mostly have the same headers.
    pub fn sharing_pieces(mut self, known: &mut HashMap<[u8; 32], Arc<Piece>>) -> Self {
        for piece in &mut self.0 {
            let first = known.entry(piece.identity).or_insert_with(|| piece.clone());
            if first == piece {
                *piece = first.clone();
            }
        }
        self
    }

    pub fn pieces(&self) -> &[Arc<Piece>] {
        &self.0
    }

    /// The whole text of a source with this head.
    pub fn text_of(&self, split: &Split, rest: &[u8]) -> Text {
        let named = |piece: &Arc<Piece>| match piece.head_use {
            HeadUse::None => piece.clone(),
            _ => Arc::new(with_real_name(piece, split)),
        };
        let mut text = Vec::from_iter(self.0.iter().map(named));
        if let Some(last) = text.last_mut().map(Arc::make_mut) {
            last.text.extend(rest);
            // Two, in case the source ends in a backslash.
            last.text.extend(b"\n\n");
            last.identity = Digest::of(&last.text).hash;
        }
        text
    }
}

/// A digest of a text with markers, in which the name of a file counts only where that file has text.
pub fn meaning(text: &[u8]) -> Digest {
    Digest::of(Vec::from_iter(Flattened::parse(text).0.iter().flat_map(|piece| piece.identity)))
}

fn with_real_name(piece: &Piece, split: &Split) -> Piece {
    let (mut text, mut copied) = (Vec::new(), 0);
    for token in tokens(&piece.text) {
        if let Some(marker) = Marker::parse(&token).filter(|marker| is_head(&marker.path())) {
            let name = token.start + memmem::find(token.text, marker.file).unwrap_or_default();
            text.extend([&piece.text[copied..name], quoted(&split.path).as_bytes()].concat());
            copied = name + marker.file.len();
        }
    }
    text.extend(&piece.text[copied..]);
    let mut includers = piece.includers.clone();
    includers.iter_mut().filter(|(file, _)| is_head(file)).for_each(|(file, _)| file.clone_from(&split.path));
    let identity = match piece.head_use {
        HeadUse::HasCode => Digest::of([&piece.identity, split.path.as_bytes()].concat()).hash,
        _ => piece.identity,
    };
    Piece { text, identity, includers, ..*piece }
}

fn is_wrapper(token: &Token) -> bool {
    let ends_with = |comment: &str| token.text.trim_ascii_end().ends_with(comment.as_bytes());
    token.kind == Kind::Directive
        && (ends_with(" expanded by -frewrite-includes */")
            || ends_with(" disabled by -frewrite-includes */"))
}

/// Builds the pieces from runs, each of which is a marker and the text up to the next.
#[derive(Default)]
struct Cutter {
    pieces: Vec<Arc<Piece>>,
    piece: Piece,
    /// What the piece's identity is the digest of.
    meaning: Vec<u8>,
    run_start: usize,
    run_has_text: bool,
    /// It does more than define macros, whose expansions have the file and line of their use.
    run_has_code: bool,
    run_is_heads: bool,
    /// The file and line at which the run starts.
    run_place: (String, usize),
}

impl Cutter {
    fn note(&mut self, token: &Token) {
        self.run_has_text = true;
        self.run_has_code |= !matches!(token.directive(), b"define" | b"undef");
        match token.directive() {
            b"if" | b"ifdef" | b"ifndef" => self.piece.open_conditionals += 1,
            b"endif" => self.piece.open_conditionals = self.piece.open_conditionals.saturating_sub(1),
            _ => {}
        }
    }

    fn start_run(&mut self, marker: &Marker) {
        self.end_run();
        if marker.returns {
            self.end_piece();
            self.piece.open_files = self.piece.open_files.saturating_sub(1);
        } else if marker.enters {
            self.piece.open_files += 1;
            self.piece.includers.push(std::mem::take(&mut self.run_place));
            self.meaning.extend(b"\n#include\n");
        }
        let path = marker.path();
        (self.run_start, self.run_is_heads) = (self.piece.text.len(), is_head(&path));
        self.run_place = (path, marker.line);
    }

    fn end_run(&mut self) {
        let has_text = std::mem::take(&mut self.run_has_text);
        if has_text {
            self.meaning.extend(&self.piece.text[self.run_start..]);
        }
        let has_code = std::mem::take(&mut self.run_has_code);
        if self.run_is_heads && self.piece.head_use != HeadUse::HasCode {
            self.piece.head_use = if has_code { HeadUse::HasCode } else { HeadUse::Named };
        }
    }

    fn end_piece(&mut self) {
        let Piece { open_conditionals, open_files, .. } = self.piece;
        let next = Piece { open_conditionals, open_files, ..Piece::default() };
        let identity = Digest::of(std::mem::take(&mut self.meaning)).hash;
        self.pieces.push(Arc::new(Piece { identity, ..std::mem::replace(&mut self.piece, next) }));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn text(source: &str, own: &str) -> Text {
        let flattened = format!(
            "# 1 \"wk-head\"\n{own}\n\
            #if defined(__CLANG_REWRITTEN_INCLUDES) /* h.h expanded by -frewrite-includes */\n#include \"h.h\"\n\
            #else /* h.h expanded by -frewrite-includes */\n# 2 \"wk-head\"\n# 1 \"h.h\" 1\nint h;\n\
            #endif /* h.h expanded by -frewrite-includes */\n# 3 \"wk-head\" 2\n"
        );
        Flattened::parse(flattened.as_bytes()).text_of(&Split::new(source, b"").unwrap(), b"int x;")
    }

    #[test]
    fn a_files_name_counts_only_where_it_has_text() {
        let (a, b) = (text("a.cpp", "// one"), text("b.cpp", "/* two */"));
        assert_eq!((a[0].identity, a[0].open_files, a[0].open_conditionals), (b[0].identity, 1, 0));
        assert_eq!(b[0].includers, [("b.cpp".to_owned(), 2)]);
        assert_eq!(b[1].text, b"# 3 \"b.cpp\" 2\nint x;\n\n");
        assert_ne!(text("a.cpp", "int y;")[0].identity, text("b.cpp", "int y;")[0].identity);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn damaged_text_never_panics(own in "(# 1 \"|\" [12]|#if|#endif| /\\* expanded by -frewrite-includes \\*/|[\na\"\\\\])*") {
            prop_assert!(!text("a.cpp", &own).is_empty());
        }
    }
}
