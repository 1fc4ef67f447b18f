//! The three ways through the front end, and why a unit does not take a faster one.

use std::fmt;

use serde::{Deserialize, Serialize};

/// From the fastest to the slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Merged,
    Forked,
    Alone,
}

/// The way that a unit takes. Any but the fastest has a reason.
#[derive(Clone, Debug)]
pub struct Route {
    pub way: Way,
    pub reason: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub cause: Cause,
    /// A file in rooted form, and a line.
    pub place: Option<(String, usize)>,
    /// The name, flag or message that it is about.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    BatchOfOne,
    SingleCommand,
    OpenCl,
    HostCode,
    UnknownJobs,
    FlagAgainstForking,
    FlagAgainstMerging,
    NoTemplates,
    DependsOnItsFile,
    TooLarge,
    Unbalanced,
    NoCompany,
    NoCommonPrefix,
    SharedCompileFailed,
    Killed,
    Breaks(Rule),
}

/// The rules of the merged way. [`crate::merge`] has the argument for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rule {
    Pragma,
    Using,
    SharedName,
    Shape,
    NamedOnce,
    Attribute,
    BlockExtern,
    StatefulFriend,
    Column,
    Renaming,
    NameAsText,
    OwnRoots,
    ForeignReach,
    UnclaimedRoot,
    UnusedWarning,
}

impl Route {
    pub const MERGED: Self = Self { way: Way::Merged, reason: None };

    pub fn forked(reason: impl Into<Reason>) -> Self {
        Self { way: Way::Forked, reason: Some(reason.into()) }
    }

    pub fn alone(reason: impl Into<Reason>) -> Self {
        Self { way: Way::Alone, reason: Some(reason.into()) }
    }
}

impl Reason {
    #[must_use]
    pub(crate) fn about(self, detail: impl AsRef<[u8]>) -> Self {
        Self { detail: Some(String::from_utf8_lossy(detail.as_ref()).into_owned()), ..self }
    }

    /// For a compiler run on wavekiln's text that failed with this log.
    pub(crate) fn failure(log: &str) -> Self {
        let message = log.lines().find_map(|line| Some(line.split_once("error: ")?.1));
        Self { detail: message.map(String::from), ..Cause::SharedCompileFailed.into() }
    }
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        Self { cause, place: None, detail: None }
    }
}

impl Rule {
    /// Always true in the product. The tests leave each rule out in turn, to show that they would notice.
    pub(crate) fn applies(self) -> bool {
        Self::waiver().is_none_or(|(_, rule)| rule != format!("{self:?}"))
    }

    /// The environment variable that leaves a rule out, with its value.
    pub(crate) fn waiver() -> Option<(String, String)> {
        const VARIABLE: &str = "WAVEKILN_WAIVED_RULE";
        let rule = if cfg!(feature = "waive-rules") { std::env::var(VARIABLE).ok() } else { None };
        rule.map(|rule| (VARIABLE.to_owned(), rule))
    }

    /// The refusal of something that breaks this rule. `describe` adds the place and the name.
    pub(crate) fn refuse(self, describe: impl FnOnce(Reason) -> Reason) -> Result<(), Reason> {
        if self.applies() { Err(describe(Cause::Breaks(self).into())) } else { Ok(()) }
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Merged => "merged",
            Self::Forked => "forked",
            Self::Alone => "alone",
        })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.way)?;
        self.reason.iter().try_for_each(|reason| write!(f, ", because {reason}"))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        if let Some(detail) = &self.detail {
            write!(f, ": `{detail}`")?;
        }
        if let Some((file, line)) = &self.place {
            write!(f, " at {file}:{line}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BatchOfOne => "the batch size is 1",
            Self::SingleCommand => "the launcher sees one command at a time",
            Self::HostCode => "only its host code is compiled",
            Self::OpenCl => "it is OpenCL",
            Self::UnknownJobs => "with its flags the compiler does not run one pass for each target",
            Self::FlagAgainstForking => "a flag ties the compiler to one file",
            Self::FlagAgainstMerging => "a flag needs a front end that has seen nothing else",
            Self::NoTemplates => "its recipe has no templates to share",
            Self::DependsOnItsFile => "its meaning depends on where or when it is compiled",
            Self::TooLarge => "its headers are larger than 100 MB",
            Self::Unbalanced => "a conditional, comment or bracket is not closed",
            Self::NoCompany => "no other source with its flags is compiled in the same job",
            Self::NoCommonPrefix => "no other source can be merged after the same headers",
            Self::SharedCompileFailed => "the faster way failed",
            Self::Killed => "the faster way crashed or ran out of memory",
            Self::Breaks(rule) => match rule {
                Rule::Pragma => "it has a pragma",
                Rule::Using => "it imports names after other declarations",
                Rule::SharedName | Rule::Renaming => "it declares a name that its headers have too",
                Rule::Shape => "it has a kind of declaration that cannot be merged",
                Rule::NamedOnce => "it defines or instantiates a function that other code names",
                Rule::Attribute => "it has an attribute that could affect other code",
                Rule::BlockExtern => "a function declares an `extern` name that its headers have too",
                Rule::StatefulFriend => "a template defines a friend that other code could detect",
                Rule::Column => "it asks for a column number",
                Rule::NameAsText => "it shares a name with another source, and names are read as text",
                Rule::OwnRoots => "the merged code lacks one of its kernels or variables",
                Rule::ForeignReach => "it reaches something that another source shaped",
                Rule::UnclaimedRoot => "the merged code has a definition of unknown origin",
                Rule::UnusedWarning => "warnings are errors, and its headers alone have one",
            },
        })
    }
}
