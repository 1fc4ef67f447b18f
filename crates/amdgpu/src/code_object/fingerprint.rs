//! Digests a function, and all that it refers to, in a way that does not depend on addresses.
//!
//! A piece's own digest covers its bytes with each reference blanked. A function's digest walks the pieces
//! that it reaches and numbers them in order of discovery. The numbers stand in for addresses, so recursion needs
//! no special case. Names count only where they are identity: for variables, for exported constants, which the
//! host can write, and for symbols reached through the global offset table.

use std::collections::HashMap;

use sha2::{Digest as _, Sha256};

use super::Digest;
use super::image::{Image, Place, Route, SectionKind, Symbol};
use super::layout::{Extent, Layout};

const S_NOP: u32 = 0xbf80_0000;
const S_CODE_END: u32 = 0xbf9f_0000;

pub(super) struct Function {
    pub size: u64,
    pub digest: Digest,
}

pub(super) struct Fingerprinter<'a> {
    image: &'a Image<'a>,
    layout: Layout<'a>,
    /// By start address. Many kernels may share a callee.
    pieces: HashMap<u64, Piece>,
}

struct Piece {
    size: u64,
    digest: Digest,
    /// The start of each piece that this one may refer to, in order.
    successors: Vec<u64>,
}

impl<'a> Fingerprinter<'a> {
    pub fn new(image: &'a Image<'a>) -> Self {
        Self { image, layout: Layout::new(image), pieces: HashMap::new() }
    }

    /// `None` if there is no code at `entry`.
    pub fn function(&mut self, entry: u64) -> Option<Function> {
        let extent = self.layout.extent(entry).filter(|extent| extent.section.kind == SectionKind::Code)?;
        let start = extent.addresses.start;
        let mut hasher = Sha256::new_with_prefix((entry - start).to_le_bytes());
        let mut numbers = HashMap::from([(start, 0)]);
        let mut pending = vec![start];
        while let Some(current) = pending.pop() {
            let piece = self.piece(current)?;
            hasher.update(piece.digest);
            for successor in piece.successors.clone() {
                let piece = self.piece(successor)?;
                // A linker may fold equal constants into one, so a leaf counts by its contents alone.
                if piece.successors.is_empty() {
                    hasher.update([0]);
                    hasher.update(piece.digest);
                    continue;
                }
                let next_number = numbers.len() as u64;
                let number = numbers.entry(successor).or_insert_with(|| {
                    pending.push(successor);
                    next_number
                });
                hasher.update([1]);
                hasher.update(number.to_le_bytes());
            }
        }
        Some(Function { size: self.piece(start)?.size, digest: hasher.finalize().into() })
    }

    fn piece(&mut self, start: u64) -> Option<&Piece> {
        if !self.pieces.contains_key(&start) {
            let piece = self.digest_piece(&self.layout.extent(start)?);
            self.pieces.insert(start, piece);
        }
        self.pieces.get(&start)
    }

    fn digest_piece(&self, extent: &Extent) -> Piece {
        let mut hasher = Sha256::new();
        let mut bytes = extent.section.bytes(&extent.addresses).to_vec();
        let mut successors = Vec::new();
        for (&address, reference) in self.image.references.range(extent.addresses.clone()) {
            let offset = address - extent.addresses.start;
            bytes.iter_mut().skip(offset as usize).take(reference.width).for_each(|byte| *byte = 0);
            let (route, detail) = match reference.route {
                Route::Relative => (0, 0),
                Route::GlobalOffsetTable => (1, 0),
                Route::StringEnd(size) => (2, size),
                Route::Relocation(kind) => (3, kind),
            };
            add(&mut hasher, b"reference", &[offset, route, detail.into()]);
            match reference.place {
                Place::External(name, addend) => add(&mut hasher, name, &[addend]),
                Place::Address(address) => {
                    let target = if reference.route == Route::Relative {
                        successors.extend(self.layout.unclaimed_near(address));
                        self.layout.addressed_by_code(address)
                    } else {
                        self.layout.extent(address)
                    };
                    let Some(target) = target else {
                        add(&mut hasher, b"outside every section", &[address]);
                        continue;
                    };
                    let named = target.symbol.filter(|_| reference.route == Route::GlobalOffsetTable);
                    add(
                        &mut hasher,
                        named.map_or(&[], stable_name),
                        &[address.wrapping_sub(target.addresses.start)],
                    );
                    successors.push(target.addresses.start);
                }
            }
        }

        let kind = extent.section.kind;
        let has_identity = |symbol: &&Symbol| {
            kind == SectionKind::Variables || (kind == SectionKind::Constants && symbol.exported)
        };
        if let Some(symbol) = extent.symbol.filter(has_identity) {
            add(&mut hasher, stable_name(symbol), &[symbol.size]);
        }
        let contents = match kind {
            SectionKind::Code if extent.symbol.is_some_and(|symbol| symbol.size > 0) => &bytes,
            SectionKind::Code => without_code_padding(&bytes),
            _ => without_trailing_zeros(&bytes),
        };
        add(&mut hasher, contents, &[kind as u64]);
        Piece { size: contents.len() as u64, digest: hasher.finalize().into(), successors }
    }
}

/// The lengths keep one field from running into the next.
fn add(hasher: &mut Sha256, bytes: &[u8], numbers: &[u64]) {
    for number in [bytes.len() as u64, numbers.len() as u64].iter().chain(numbers) {
        hasher.update(number.to_le_bytes());
    }
    hasher.update(bytes);
}

/// The name without the suffix that clang derives from the compilation unit's id for a static variable.
fn stable_name<'a>(symbol: &Symbol<'a>) -> &'a [u8] {
    let is_suffix =
        |at: &usize| [b".static.", b".intern."].iter().any(|s| symbol.name[*at..].starts_with(*s));
    &symbol.name[..(0..symbol.name.len()).find(is_suffix).unwrap_or(symbol.name.len())]
}

fn without_code_padding(mut code: &[u8]) -> &[u8] {
    while let Some((rest, &last)) = code.split_last_chunk()
        && matches!(u32::from_le_bytes(last), 0 | S_NOP | S_CODE_END)
    {
        code = rest;
    }
    code
}

fn without_trailing_zeros(data: &[u8]) -> &[u8] {
    &data[..data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
