use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use rmpv::Value;

use super::{flow, read};
use crate::{seeded, value};

/// What Tensile's own reader makes of each document, or nil where it fails.
fn by_pyyaml(documents: &[String]) -> Vec<Value> {
    const SCRIPT: &str = "
import msgpack, sys, yaml
for text in msgpack.unpack(sys.stdin.buffer):
    try: sys.stdout.buffer.write(msgpack.packb(yaml.safe_load(text)))
    except Exception: sys.stdout.buffer.write(msgpack.packb(None))";
    let python = std::env::var_os("TENSILE_PYTHON").expect("TENSILE_PYTHON; run `scripts/sdk.sh tensile`");
    let mut child = Command::new(python)
        .args(["-c", SCRIPT])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(&rmp_serde::to_vec(documents).unwrap()).unwrap();
    let output = child.wait_with_output().unwrap().stdout;
    let mut rest = &output[..];
    documents.iter().map(|_| value::decode(&mut rest).unwrap()).collect()
}

fn any_value() -> impl Strategy<Value = Value> {
    let text = prop_oneof!["[0-9a-fxnoyes_.:+-]{0,6}", any::<String>()].prop_map(Value::from);
    let float = any::<f64>().prop_map(Value::from);
    let scalar = prop_oneof![
        Just(Value::Nil),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        float,
        text
    ];
    scalar.prop_recursive(3, 20, 4, |inner| {
        let map = prop::collection::btree_map("[a-z0-9]{1,4}", inner.clone(), 0..4);
        let map =
            map.prop_map(|map| Value::Map(map.into_iter().map(|(key, item)| (key.into(), item)).collect()));
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::Array), map]
    })
}

fn written(value: &Value) -> String {
    let mut text = "- ".to_owned();
    flow(value, &mut text);
    text
}

#[test]
fn anchors_merges_and_repeated_keys_are_read_as_pyyaml_reads_them() {
    let documents = [
        "a: &list [1, {0: 1, 3: 8}]\nb: *list\na: 2\n",
        "base: &base {x: 1, y: 2}\nother: {y: 3, <<: *base}\n",
        "[yes, No, on, y, ~, '1', None, 1e3, 1.e+3, 1.0e3, .5, -.5, 0o7, 0x1F, 010, 08, 1_000, 1:30, -.inf, 4.33.0]",
        "\u{feff}- a\r\n- - [1,\r\n     2]\r\n",
    ];
    let documents = documents.map(String::from);
    for (text, expected) in documents.iter().zip(by_pyyaml(&documents)) {
        assert!(!expected.is_nil());
        assert_eq!(read(text.as_bytes()).unwrap(), expected, "{text}");
    }
}

#[test]
fn documents_past_the_limits_are_refused() {
    let doubling: String = (1..60).map(|level| format!("- &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    for (text, said) in [
        (format!("- &a0 [1]\n{doubling}"), "aliases expand"),
        ("[".repeat(100) + &"]".repeat(100), "nested more than 64"),
        ("a: 1\n---\nb: 2\n".to_owned(), "second document"),
        ("a: !!python/tuple [1]".to_owned(), "tag"),
    ] {
        let error = format!("{:#}", read(text.as_bytes()).unwrap_err());
        assert!(error.contains(said) && error.contains("line "), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(2))]

    #[test]
    fn scalars_get_the_types_that_pyyaml_gives(words in prop::collection::vec("[+-]?[019._][0179_.exb+-]{0,4}", 1500)) {
        let documents = Vec::from_iter(words.iter().map(|word| format!("- {word}")));
        for (text, expected) in documents.iter().zip(by_pyyaml(&documents)).filter(|(_, expected)| !expected.is_nil()) {
            prop_assert_eq!(read(text.as_bytes()).unwrap(), expected, "{}", text);
        }
    }

    #[test]
    fn what_is_written_is_read_back_here_and_by_pyyaml(values in prop::collection::vec(any_value(), 200)) {
        let documents = Vec::from_iter(values.iter().map(written));
        for ((value, text), by_python) in values.into_iter().zip(&documents).zip(by_pyyaml(&documents)) {
            let expected = Value::Array(vec![value]);
            prop_assert_eq!(&read(text.as_bytes()).unwrap(), &expected, "{}", text);
            prop_assert_eq!(by_python, expected, "{}", text);
        }
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn any_text_is_read_or_refused_with_its_line(text in "[-a1&*:,?<!|'\"\\[\\]{}#\n é]{0,24}") {
        if let Err(error) = read(text.as_bytes()) {
            prop_assert!(error.to_string().starts_with("line "));
        }
    }
}
