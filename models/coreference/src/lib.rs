//! Coreference of names, within documents and across them, without labels.
//!
//! 1. Each mention has a `form`: its words without titles and punctuation. The `corpus` counts them.
//! 2. The mentions of one form in one document make `choices`: a fuller name that they `shorten`, there or elsewhere,
//!    or their own form. A form may in turn be a slip or an inflection of a commoner one (`variants`).
//! 3. A choice that is all but sure ties its mentions into `groups`. Any other becomes a weighted link between groups,
//!    and is left to the sampler. So a name with a million mentions is one row of the cluster column.
//! 4. Groups are ordered by the merit of their `names`, since a cluster goes by its first member.

mod choices;
mod context;
mod corpus;
mod form;
mod groups;
mod names;
mod shorten;
mod variants;

/// A span that is a name in some worlds.
#[derive(Clone, Copy, Debug)]
pub struct Mention<'a> {
    pub document: u32,
    pub kind: &'a str,
    pub text: &'a str,
    /// The word before it, which may be a title.
    pub before: &'a str,
    /// Only a likely one counts as evidence of anything.
    pub is_likely: bool,
}

/// What a person has said of two mentions.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub mentions: [usize; 2],
    pub is_same: bool,
}

#[derive(Debug, Default)]
pub struct Grouping {
    /// For each mention.
    pub group_of: Vec<u32>,
    /// For each group. No two are equal.
    pub names: Vec<String>,
    pub links: Vec<Link>,
}

/// Two groups that may be one entity, or else must not.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub groups: [u32; 2],
    pub reason: &'static str,
    /// The log odds that they are one. `None` if they never are.
    pub weight: Option<f64>,
}

/// `mentions` are in reading order. Fails with a verdict of "different" that those of "same" contradict.
pub fn group(mentions: &[Mention], verdicts: &[Verdict]) -> Result<Grouping, Verdict> {
    let corpus = corpus::Corpus::new(mentions);
    groups::make(&corpus, &choices::Choices::new(&corpus), verdicts)
}
