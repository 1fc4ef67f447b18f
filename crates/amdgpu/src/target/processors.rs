//! The processors of LLVM 22, and `gfx940` and `gfx941`, which older releases of ROCm build for.

pub(super) struct Processor {
    pub name: &'static str,
    /// The `EF_AMDGPU_MACH` field of the ELF flags.
    pub machine: u8,
    /// The features that a target id may set.
    pub features: &'static [&'static str],
    /// The generic target whose code also runs here.
    pub generic: Option<&'static str>,
}

const NONE: &[&str] = &[];
const XNACK: &[&str] = &["xnack"];
const BOTH: &[&str] = &["sramecc", "xnack"];

const GFX9: Option<&str> = Some("gfx9-generic");
const GFX9_4: Option<&str> = Some("gfx9-4-generic");
const GFX10_1: Option<&str> = Some("gfx10-1-generic");
const GFX10_3: Option<&str> = Some("gfx10-3-generic");
const GFX11: Option<&str> = Some("gfx11-generic");
const GFX12: Option<&str> = Some("gfx12-generic");

const fn row(
    name: &'static str,
    machine: u8,
    features: &'static [&'static str],
    generic: Option<&'static str>,
) -> Processor {
    Processor { name, machine, features, generic }
}

const PROCESSORS: &[Processor] = &[
    row("gfx600", 0x20, NONE, None),
    row("gfx601", 0x21, NONE, None),
    row("gfx602", 0x3a, NONE, None),
    row("gfx700", 0x22, NONE, None),
    row("gfx701", 0x23, NONE, None),
    row("gfx702", 0x24, NONE, None),
    row("gfx703", 0x25, NONE, None),
    row("gfx704", 0x26, NONE, None),
    row("gfx705", 0x3b, NONE, None),
    row("gfx801", 0x28, XNACK, None),
    row("gfx802", 0x29, NONE, None),
    row("gfx803", 0x2a, NONE, None),
    row("gfx805", 0x3c, NONE, None),
    row("gfx810", 0x2b, XNACK, None),
    row("gfx900", 0x2c, XNACK, GFX9),
    row("gfx902", 0x2d, XNACK, GFX9),
    row("gfx904", 0x2e, XNACK, GFX9),
    row("gfx906", 0x2f, BOTH, GFX9),
    row("gfx908", 0x30, BOTH, None),
    row("gfx909", 0x31, XNACK, GFX9),
    row("gfx90a", 0x3f, BOTH, None),
    row("gfx90c", 0x32, XNACK, GFX9),
    row("gfx940", 0x40, BOTH, None),
    row("gfx941", 0x4b, BOTH, None),
    row("gfx942", 0x4c, BOTH, GFX9_4),
    row("gfx950", 0x4f, BOTH, GFX9_4),
    row("gfx1010", 0x33, XNACK, GFX10_1),
    row("gfx1011", 0x34, XNACK, GFX10_1),
    row("gfx1012", 0x35, XNACK, GFX10_1),
    row("gfx1013", 0x42, XNACK, GFX10_1),
    row("gfx1030", 0x36, NONE, GFX10_3),
    row("gfx1031", 0x37, NONE, GFX10_3),
    row("gfx1032", 0x38, NONE, GFX10_3),
    row("gfx1033", 0x39, NONE, GFX10_3),
    row("gfx1034", 0x3e, NONE, GFX10_3),
    row("gfx1035", 0x3d, NONE, GFX10_3),
    row("gfx1036", 0x45, NONE, GFX10_3),
    row("gfx1100", 0x41, NONE, GFX11),
    row("gfx1101", 0x46, NONE, GFX11),
    row("gfx1102", 0x47, NONE, GFX11),
    row("gfx1103", 0x44, NONE, GFX11),
    row("gfx1150", 0x43, NONE, GFX11),
    row("gfx1151", 0x4a, NONE, GFX11),
    row("gfx1152", 0x55, NONE, GFX11),
    row("gfx1153", 0x58, NONE, GFX11),
    row("gfx1200", 0x48, NONE, GFX12),
    row("gfx1201", 0x4e, NONE, GFX12),
    row("gfx1250", 0x49, NONE, None),
    row("gfx1251", 0x5a, NONE, None),
    row("gfx9-generic", 0x51, XNACK, None),
    row("gfx9-4-generic", 0x5f, BOTH, None),
    row("gfx10-1-generic", 0x52, XNACK, None),
    row("gfx10-3-generic", 0x53, NONE, None),
    row("gfx11-generic", 0x54, NONE, None),
    row("gfx12-generic", 0x59, NONE, None),
];

pub(super) fn by_name(name: &str) -> Option<&'static Processor> {
    PROCESSORS.iter().find(|processor| processor.name == name)
}

pub(super) fn covered_by(generic: &str) -> impl Iterator<Item = &str> {
    PROCESSORS
        .iter()
        .filter(move |processor| processor.generic == Some(generic))
        .map(|processor| processor.name)
}

pub(super) fn by_machine(machine: u8) -> Option<&'static Processor> {
    PROCESSORS.iter().find(|processor| processor.machine == machine)
}

/// The known name nearest to `name`. A tie goes to the longer shared prefix, then to the newer processor.
pub(super) fn nearest(name: &str) -> &'static str {
    let remoteness = |known: &&str| {
        let shared_prefix = name.bytes().zip(known.bytes()).take_while(|(a, b)| a == b).count();
        (strsim::damerau_levenshtein(name, known), std::cmp::Reverse(shared_prefix))
    };
    PROCESSORS.iter().rev().map(|processor| processor.name).min_by_key(remoteness).unwrap_or_default()
}

/// The major version in a well-formed name: 9 for `gfx90a`, 10 for `gfx1030` and `gfx10-3-generic`.
pub(super) fn generation(name: &str) -> Option<u8> {
    let version = name.strip_prefix("gfx")?;
    let (major, minor) = match version.strip_suffix("-generic") {
        Some(family) => family.split_once('-').unwrap_or((family, "0")),
        None => {
            let without_stepping = version.strip_suffix(|c: char| c.is_ascii_hexdigit())?;
            without_stepping.split_at_checked(without_stepping.len().checked_sub(1)?)?
        }
    };
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let well_formed = major.len() <= 2
        && minor.len() == 1
        && !major.starts_with('0')
        && is_number(major)
        && is_number(minor);
    major.parse().ok().filter(|_| well_formed)
}

/// Whether a later LLVM may know `name`. Generations before 11 no longer gain members.
pub(super) fn may_be_newer(name: &str) -> bool {
    generation(name).is_some_and(|generation| generation >= 11)
}
