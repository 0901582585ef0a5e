//! jq, and its limits.

use serde_json::json;

use crate::*;

fn set(expression: &str) -> String {
    format!("do: [e: {{set: {}}}]", json!(expression))
}

#[tokio::test]
async fn expressions_give_what_jq_gives() {
    for (expression, expected) in [
        ("4 / 2 | [., tostring, \"\\(. * 1.5)\"]", json!([2, "2", "3"])),
        ("null | .a.b[1] = 1", json!({"a": {"b": [null, 1]}})),
        ("null | setpath([\"a\"]; 1) | del(.x.y)", json!({"a": 1})),
        ("{a: 1, b: 2, c: 3} | del(.a) | keys_unsorted", json!(["b", "c"])),
        (
            "[1, 2, 3, 4] | [del(.[0, 2]), del(.[1:3]), del(.[] | select(. > 2)), .[4 / 2], .[9]]",
            json!([[2, 4], [1, 4], [1, 2], 3, null]),
        ),
        (
            "[1, null, \"a\\\"\"] | [join(\"-\"), @csv, @tsv, @json, @sh]",
            json!(["1--a\"", "1,,\"a\"\"\"", "1\t\ta\"", "[1,null,\"a\\\"\"]", "1 null 'a\"'"]),
        ),
        ("[{name: \"a\", value: false}, {key: 1}] | from_entries", json!({"a": false, "1": null})),
        (
            "\"a-b\" | [split(\"-\"), test(\"A\"; \"i\"), gsub(\"-\"; \"+\"), capture(\"(?<x>.)$\"), ltrimstr(1), reverse, length]",
            json!([["a", "b"], true, "a+b", {"x": "b"}, "a-b", "b-a", 3]),
        ),
        (
            "[3, 1, 2] | [sort, min, add, has(1), contains([1]), index(2), any(. > 2), (2 | IN(1, 2))]",
            json!([[1, 2, 3], 1, 6, true, true, 2, true, true]),
        ),
        (
            "[{k: 1}, {k: 1}] | [group_by(.k), INDEX(.k), [leaf_paths]]",
            json!([[[{"k": 1}, {"k": 1}]], {"1": {"k": 1}}, [[0, "k"], [1, "k"]]]),
        ),
        (
            "[(\"1.5\" | tonumber), (\"{}\" | fromjson), (0 | todate), (\"a b\" | @uri), (nan | isnan), (1.5 | floor)]",
            json!([1.5, {}, "1970-01-01T00:00:00Z", "a%20b", true, 1]),
        ),
        ("try error({a: 1}) catch .a", json!(1)),
        (
            "[1, \"a\", null, [], {}, true] | map(type)",
            json!(["number", "string", "null", "array", "object", "boolean"]),
        ),
        ("{a: {b: 1}} * {a: {c: 2}} | walk(if type == \"number\" then . + 1 end)", json!({"a": {"b": 2, "c": 3}})),
        ("[\"007\", \" -0.5\\n\", \"0\", 3] | map(tonumber)", json!([7, -0.5, 0, 3])),
        ("1.5 | todate", json!("1970-01-01T00:00:01Z")),
        ("[\".5\", \"+0018446744073709551617\"] | map(tonumber | tostring)", json!(["0.5", "18446744073709551617"])),
        ("[5.5 % 2, -5 % 3, 5 % 2.5, 9007199254740993 % 2]", json!([1, -2, 1, 1])),
        (
            "[1, 2, 3, 4] | [del(.[-1], .[-2]), del(.[-1], .[3]), del(.[-7], .[7]), del(.[0], .[-2:])]",
            json!([[1, 2], [1, 2, 3], [1, 2, 3, 4], [2]]),
        ),
        (
            "[{a: 1}, {a: 2}, {a: 3}] | [del(.[1:][].a), del(.[:2][-1]), del(.)]",
            json!([[{"a": 1}, {}, {}], [{"a": 1}, {"a": 3}], null]),
        ),
        ("{a: 1, b: 2, c: 3} | delpaths([[\"a\"], [\"x\", \"y\"]]) | keys_unsorted", json!(["b", "c"])),
        ("[range(20000) | {n: ., x: 0}] | del(.[].x) | del(.[] | select(.n > 0))", json!([{"n": 0}])),
        ("[[], [1, [2, [3]]]] | map(flatten(1), flatten)", json!([[], [], [1, 2, [3]], [1, 2, 3]])),
        ("[\"YQ\", \"YWI\", \"YWJj\", \"YQ==\"] | map(@base64d)", json!(["a", "ab", "abc", "a"])),
        ("empty", json!(null)),
        ("def f: if . < 500 then . + 1 | f + 0 end; 0 | f", json!(500)),
        ("reduce range(20000) as $n ({}; .[\"k\\($n)\"] = $n) | length", json!(20000)),
        ("reduce range(20000) as $n ([]; . + [$n]) | map(tostring) | join(\",\") | length", json!(108_889)),
    ] {
        assert_eq!(Flow::start(&set(expression), json!(null)).await.outcome().await, Ok(expected), "{expression}");
    }
}

#[tokio::test]
async fn an_expression_that_fails_says_which_and_why() {
    for (expression, cause) in [
        (".a.b", "`.a.b` failed: cannot index a number with \"b\""),
        (".a + \"x\"", "a number and text cannot be added"),
        (".missing[]", "cannot iterate over null"),
        (".a / 0", "divide by zero"),
        ("\"1,5\" | tonumber", "\"1,5\" is not a number"),
        ("delpaths([[0]])", "cannot delete from a map by a number"),
        ("1, 2", "more than one value"),
        ("error(\"no stock\")", "failed: no stock"),
    ] {
        assert_fault(&fault(&set(expression), json!({"a": 1})).await, "expression", cause);
    }
}

#[tokio::test]
async fn an_expression_that_grows_too_large_or_deep_faults_its_instance() {
    for expression in [
        "\"x\" * 1e12",
        "reduce range(99) as $n (\"x\"; . + .)",
        "reduce range(99) as $n ([1]; . + .)",
        "reduce range(1e6) as $n (null; [.]) | length",
        "reduce range(1e6) as $n (null; {a: .}) | length",
        "reduce range(1e6) as $n ({}; .a = .) | length",
        "reduce range(60) as $n (\"x\" * 999; [., .]) | tojson",
        "reduce range(60) as $n (\"x\" * 999; [., .])",
        "reduce range(60) as $n (\"x\" * 9999; [., .]) | . == .",
        "(\"x\" * 1e7) as $big | [range(1e4) | $big + \"y\"]",
        "\"x\" * 3e7 | split(\"\")",
        "\"x\" * 2e7",
        "\"[\" * 1e6 + \"]\" * 1e6 | fromjson",
        "\"9\" * 1e7 | fromjson",
        "def f: 1 + f; f",
        "def f: [f]; try f catch 1",
    ] {
        let fault = fault(&set(expression), json!(null)).await;
        assert!(fault["detail"].as_str().unwrap().contains("limit"), "{expression}: {fault}");
    }
    assert_fault(&fault(&set("reduce range(99) as $n (3; . * .)"), json!(null)).await, "runtime", "infinite");
}

#[tokio::test]
async fn an_expression_that_never_ends_faults_its_instance_whatever_it_catches() {
    assert_fault(&fault(&set("try last(repeat(.)) catch 1"), json!(null)).await, "expression", "20000000 steps");
}
