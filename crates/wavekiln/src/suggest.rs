//! Finds what a misspelt name was meant to be.

pub fn nearest<N: AsRef<str>>(name: &str, known: impl IntoIterator<Item = N>) -> Option<N> {
    let distance =
        |other: &N| strsim::damerau_levenshtein(&name.to_lowercase(), &other.as_ref().to_lowercase());
    known.into_iter().min_by_key(|other| (distance(other), other.as_ref().to_owned()))
}

/// The end of a message, if there is any name to offer.
pub fn did_you_mean<N: AsRef<str>>(name: &str, known: impl IntoIterator<Item = N>) -> String {
    nearest(name, known).map_or(String::new(), |nearest| format!("; did you mean `{}`?", nearest.as_ref()))
}
