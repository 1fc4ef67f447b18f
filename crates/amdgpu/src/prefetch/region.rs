//! Which cache lines a site prefetches, and how the instruction says so.

use std::ops::RangeInclusive;

use super::{Request, SIZE, Site};

const LINE: i128 = 128;

// The fields, as in `SMEM_Real_Prefetch_gfx12` of LLVM's SMInstructions.td: bits 10 to 6, and 55 to 32.
const LENGTH_SHIFT: u32 = 6;
const LENGTH_MASK: u64 = 0x1f;
const OFFSET_SHIFT: u32 = 32;
const OFFSET_MASK: u64 = 0xff_ffff;

pub(super) const LINE_COUNTS: RangeInclusive<i64> = 1..=LENGTH_MASK as i64 + 1;
const OFFSETS: RangeInclusive<i64> = -(1 << 23)..=(1 << 23) - 1;
/// `s_nop 0`, twice.
const NO_OPERATION: u64 = 0xbf80_0000_bf80_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    /// `offset` is in bytes from the end of the instruction.
    Lines { offset: i64, count: u8 },
    /// No line of the region is within bounds.
    Nothing,
    /// A forward region that starts behind the instruction.
    Unpatched,
}

/// `start` and `size` are those of the site's function.
pub(super) fn operands(site: &Site, start: u64, size: u64) -> Operands {
    let address = i128::from(start) + i128::from(site.position);
    let (pc, end) = (address + SIZE as i128, i128::from(start) + i128::from(size));
    let (target, request) = match site.distance {
        Some(distance) => (address + i128::from(distance), site.request),
        None => (pc, Request { is_backward: false, offset: 0, ..site.request }),
    };
    let line_of = |address: i128| address.div_euclid(LINE);
    let (lines, offset) = (i128::from(request.lines), i128::from(request.offset));
    let named_line = line_of(target) + offset;
    let (from, count) = if request.is_backward {
        let first_line = (named_line + 1 - lines).max(line_of(pc) + 1);
        (first_line * LINE, named_line + 1 - first_line)
    } else {
        (target + offset * LINE, lines.min(line_of(end + LINE - 1) - named_line))
    };
    match count {
        _ if from < pc => Operands::Unpatched,
        ..=0 => Operands::Nothing,
        _ => Operands::Lines { offset: (from - pc) as i64, count: count as u8 },
    }
}

impl Operands {
    pub(super) fn encode(self, placeholder: [u8; SIZE]) -> Result<[u8; SIZE], String> {
        match self {
            Self::Unpatched => Ok(placeholder),
            Self::Nothing => Ok(NO_OPERATION.to_le_bytes()),
            Self::Lines { offset, .. } if !OFFSETS.contains(&offset) => Err(format!(
                "its region is {offset} bytes away, and the instruction reaches {}; move the prefetch closer \
                 or lower its offset",
                OFFSETS.end()
            )),
            Self::Lines { offset, count } => {
                let rest = u64::from_le_bytes(placeholder)
                    & !(LENGTH_MASK << LENGTH_SHIFT | OFFSET_MASK << OFFSET_SHIFT);
                let fields =
                    u64::from(count - 1) << LENGTH_SHIFT | (offset as u64 & OFFSET_MASK) << OFFSET_SHIFT;
                Ok((rest | fields).to_le_bytes())
            }
        }
    }
}
