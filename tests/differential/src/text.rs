//! Reads the files in `text/`, where `== name` starts an entry and `-- title` starts a section of it.
//! Lines before an entry's first section are comments.

pub struct Entry {
    pub name: &'static str,
    pub sections: Vec<Section>,
}

pub struct Section {
    pub title: &'static str,
    pub body: &'static str,
}

pub fn entries(text: &'static str) -> impl Iterator<Item = Entry> {
    text.split("\n== ").skip(1).map(|entry| {
        let (name, _) = split_first_line(entry);
        let sections = entry.split("\n-- ").skip(1).map(split_first_line);
        Entry { name, sections: sections.map(|(title, body)| Section { title, body }).collect() }
    })
}

fn split_first_line(text: &str) -> (&str, &str) {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    (first, rest.trim_end())
}
