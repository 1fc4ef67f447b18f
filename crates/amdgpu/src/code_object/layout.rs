//! Cuts an image into pieces (functions, tables, strings and variables) and finds those that an address means.
//!
//! A symbol gives a piece its extent. Where there is none, as for string literals, a piece runs from an address
//! that something refers to until the next such address or symbol.
//!
//! For `table[i - 4]` the compiler holds the address of `table[-4]`, and a linked file does not record which
//! table that was. So an address that is not a symbol's start also stands for the data around it that nothing
//! else refers to. That errs towards a difference: such a kernel can seem changed when its neighbours change.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::image::{Image, Section, SectionKind, Symbol};

/// Device libraries leave their settings behind as constants that no code reads.
const LIBRARY_SETTING_PREFIX: &[u8] = b"__oclc_";

pub(super) struct Layout<'a> {
    image: &'a Image<'a>,
    /// The addresses that something refers to.
    referenced: BTreeSet<u64>,
    /// The start of each piece of data that nothing points into, and whether the host can reach it.
    unclaimed: BTreeMap<u64, bool>,
}

pub(super) struct Extent<'a> {
    pub addresses: Range<u64>,
    pub section: &'a Section<'a>,
    pub symbol: Option<&'a Symbol<'a>>,
}

impl Extent<'_> {
    fn is_descriptor(&self) -> bool {
        self.symbol.is_some_and(Symbol::is_descriptor)
    }
}

impl<'a> Layout<'a> {
    pub fn new(image: &'a Image<'a>) -> Self {
        let referenced = image.references.values().filter_map(|reference| reference.place.address());
        let mut layout = Self { image, referenced: referenced.collect(), unclaimed: BTreeMap::new() };
        let unclaimed = layout.pieces_from(0).filter(|piece| layout.is_unclaimed(piece));
        layout.unclaimed = unclaimed
            .map(|piece| (piece.addresses.start, piece.symbol.is_some_and(|s| s.exported)))
            .collect();
        layout
    }

    /// The piece that holds `address`.
    pub fn extent(&self, address: u64) -> Option<Extent<'a>> {
        let section = self.image.section_at(address)?;
        let after = address + 1..section.addresses.end;
        let next_symbol =
            self.image.symbols.range(after.clone()).next().map_or(after.end, |(&start, _)| start);
        if let Some((&start, symbol)) =
            self.image.symbols.range(section.addresses.start..=address).next_back()
        {
            let end = match symbol.size {
                0 => next_symbol,
                size => start.saturating_add(size).min(section.addresses.end),
            };
            if address < end {
                return Some(Extent { addresses: start..end, section, symbol: Some(symbol) });
            }
        }
        let end = self.referenced.range(after.start..next_symbol).next().copied().unwrap_or(next_symbol);
        Some(Extent { addresses: address..end, section, symbol: None })
    }

    /// Code does not read descriptors or the gaps between sections, so an address there means the next piece.
    pub fn addressed_by_code(&self, address: u64) -> Option<Extent<'a>> {
        self.pieces_from(address).find(|piece| !piece.is_descriptor())
    }

    /// The starts of the other pieces that code may reach by indexing from `address`.
    pub fn unclaimed_near(&self, address: u64) -> Vec<u64> {
        let Some(piece) = self.extent(address).filter(|piece| !piece.is_descriptor()) else {
            // The address has left its table, by any distance.
            return self.unclaimed.keys().copied().collect();
        };
        // An address in unnamed data is nearly always a literal's, and exported data needs no reader to exist.
        let is_literal = piece.symbol.is_none();
        if piece.section.kind == SectionKind::Code || (!is_literal && piece.addresses.start == address) {
            return Vec::new();
        }
        let start = self.referenced.range(..address).next_back().copied().unwrap_or(0);
        let end = self.referenced.range(address..).find(|&&next| next > address).copied().unwrap_or(u64::MAX);
        let near = self.unclaimed.range(start..end).filter(|&(_, &exported)| !(exported && is_literal));
        near.map(|(&start, _)| start).collect()
    }

    /// The piece at or after `address`, and all later ones.
    fn pieces_from(&self, address: u64) -> impl Iterator<Item = Extent<'a>> {
        let at_or_after = |address| {
            self.extent(address).or_else(|| self.extent(*self.image.sections.range(address..).next()?.0))
        };
        std::iter::successors(at_or_after(address), move |piece| at_or_after(piece.addresses.end))
    }

    fn is_unclaimed(&self, piece: &Extent) -> bool {
        matches!(piece.section.kind, SectionKind::Constants | SectionKind::Variables)
            && !piece.is_descriptor()
            && !piece.symbol.is_some_and(|symbol| symbol.name.starts_with(LIBRARY_SETTING_PREFIX))
            && self.referenced.range(piece.addresses.clone()).next().is_none()
            && (piece.section.bytes(&piece.addresses).iter().any(|&byte| byte != 0)
                || self.image.references.range(piece.addresses.clone()).next().is_some())
    }
}
