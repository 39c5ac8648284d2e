//! Structured output, with the scripted provider.

use std::{fmt::Debug, time::Duration};

use proptest::{prelude::*, test_runner::RngSeed};
use reflow_core::{Envelope, ErrorKind, NodeExt, Phase, RunOptions, Status, Usage, node, run, with_retry};
use reflow_llm::{Budget, ErrorClass, Extract, Message, ModelError, REFUSED, Reply, Scripted};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    Place, class,
    server::{Answer, Protocol, Server},
};

const OSLO: &str = r#"{"city": "Oslo"}"#;
const TEN_TOKENS: Usage = Usage { input_tokens: 6, output_tokens: 4 };

fn capitalised(script: &Scripted) -> Extract<Place> {
    Extract::new("place", script.clone()).validate(|place: &Place| {
        if place.city.starts_with(char::is_uppercase) { Ok(()) } else { Err("a city starts with a capital".into()) }
    })
}

/// What one reply parses to, or why it is refused.
fn read<T: JsonSchema + DeserializeOwned + Send + Debug>(reply: &str) -> Result<T, String> {
    let extract = Extract::<T>::new("read", Scripted::new([reply])).retry(1);
    match futures::FutureExt::now_or_never(run(&extract, "text")).unwrap() {
        Ok(output) => Ok(output.value),
        Err(failure) => Err(failure.hints_with(REFUSED).next().unwrap().message().into()),
    }
}

#[test]
fn json_among_prose_parses_on_the_first_attempt() {
    for reply in [
        OSLO.to_owned(),
        format!("```json\r\n{OSLO}\r\n```"),
        format!("\u{feff}Sure! Here it is: {OSLO} Anything else?"),
        format!("As [1] and {{this}} say, \"it\" is:\n```\n{OSLO}\n```\nSo: {OSLO}"),
        format!("Sad :-[ but here:\n```json\n{OSLO}\n```"),
        format!("<think>Maybe {{\"city\": \"Bergen\"}}?</think>\n{OSLO}"),
    ] {
        assert_eq!(read(&reply), Ok(Place { city: "Oslo".into() }), "{reply}");
    }
}

#[test]
fn an_unclear_reply_is_refused_with_its_cause() {
    for (reply, cause) in [
        ("I cannot say.", "no JSON"),
        (r#"Either {"city": "Oslo"} or {"city": "Bergen"}"#, "several different answers"),
        (r#"See [1]: {"city": 7}"#, "city: invalid type: integer"),
        (r#"{"city": "Bergen", "near": {"city": "Oslo"},}"#, "not valid JSON"),
        (r#"In the form {"city": "X"}: {"city": "Oslo", oops}"#, "not valid JSON"),
        (r#"["Oslo"]"#, "expected a JSON object"),
        (&"[".repeat(1_000_000), "not valid JSON"),
    ] {
        let reason = read::<Place>(reply).unwrap_err();
        assert!(reason.contains(cause), "{reason}");
    }
}

/// Any object fits it.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[schemars(description = "A piece of news.")]
struct Article {
    /// Its headline.
    title: Option<String>,
    description: Option<String>,
}

#[test]
fn a_reply_is_held_to_every_bound_of_its_schema() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Review {
        #[schemars(range(max = 5))]
        stars: u8,
        #[schemars(email)]
        by: Option<String>,
        #[schemars(inner(regex(pattern = "^[a-z]+$")), length(max = 2))]
        tags: Option<Vec<String>>,
    }
    assert_eq!(read(r#"{"stars": 5}"#), Ok(Review { stars: 5, by: None, tags: None }));
    for (reply, cause) in [
        (r#"{"stars": 9}"#, "stars: value is greater than the maximum of 5"),
        (r#"{"stars": 1, "by": "secret"}"#, "by: "),
        (r#"{"stars": 1, "tags": ["a", "secret!"]}"#, "tags/1: "),
        (r#"{"stars": 1, "tags": ["a", "b", "c"]}"#, "tags: "),
    ] {
        let reason = read::<Review>(reply).unwrap_err();
        assert!(reason.contains(cause) && !reason.contains("secret"), "{reason}");
    }
    assert!(read::<Vec<Review>>(r#"[{"stars": 9}]"#).is_err());
}

#[test]
fn an_echo_or_an_empty_shell_is_no_answer() {
    let schema = serde_json::to_string(&schemars::schema_for!(Article)).unwrap();
    for (reply, cause) in [
        (&*schema, "repeats the schema"),
        (&format!("Sure: {schema}"), "repeats the schema"),
        (r#"{"title": "Article", "description": "A piece of news."}"#, "repeats the schema"),
        (r#"{"title": "Article", "properties": {"title": "Rain"}}"#, "repeats the schema"),
        (r#"{"title": "Its headline."}"#, "repeats the schema"),
        ("{}", "none of the schema's fields"),
        (r#"{"error": "I cannot"}"#, "none of the schema's fields"),
        (r#"{"article": {"title": "Rain"}}"#, "none of the schema's fields"),
        ("I would write {} but have no text.", "no JSON"),
    ] {
        let reason = read::<Article>(reply).unwrap_err();
        assert!(reason.contains(cause), "{reply}: {reason}");
    }
    assert_eq!(read(r#"{"title": null, "description": null}"#), Ok(Article::default()));
    let rain = Article { title: Some("Rain".into()), description: None };
    assert_eq!(read(&format!("For {schema} I give {{\"title\": \"Rain\"}}")), Ok(rain));

    for reply in ["As [1] says, there are none.", "- [ ] count them", "{}"] {
        assert!(read::<Vec<u8>>(reply).is_err(), "{reply}");
    }
    assert!(read::<Option<Place>>("{}").is_err());
    for reply in ["[]", "```json\n[]\n```", "I found these: []", "Here:\n```json\n[]\n```"] {
        assert_eq!(read::<Vec<u8>>(reply), Ok(vec![]), "{reply}");
    }
}

#[test]
fn a_draft_is_no_answer() {
    for reply in [
        r#"<think>Perhaps {"city": "Bergen"}"#,
        r#"<thinking>{"city": "Bergen"}</thinking> I do not know."#,
        r#"First {"city": "Bergen"}, but really {"city": 7}"#,
        r#"First {"city": "Bergen"}, but really {"city": "Os"#,
        r#"First {"city": "Bergen"}, but really {city: Oslo}"#,
    ] {
        assert!(read::<Place>(reply).is_err(), "{reply}");
    }
    assert_eq!(read(&format!("Maybe {{\"city\": \"Bergen\"}}\n</think>\n{OSLO}")), Ok(Place { city: "Oslo".into() }));
    assert_eq!(read(r#"{"city": "a</think>b"}"#), Ok(Place { city: "a</think>b".into() }));
}

#[tokio::test]
async fn a_schema_given_at_run_time_is_checked_whole() {
    let schema = json!({"required": ["n"], "properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"minimum": 1}}});
    let script = Scripted::new([r#"{"m": "x"}"#, r#"{"n": 0}"#, r#"{"n": 1}"#]);
    let output = run(&Extract::with_schema("n", script, schema), "text").await.unwrap();
    assert_eq!((&output.value, output.hints_with(REFUSED).count()), (&json!({"n": 1}), 2));

    let lenient = Extract::with_schema("n", Scripted::new([r#"{"m": 1}"#]), json!({"required": ["n"]})).lenient();
    assert_eq!(run(&lenient, "text").await.unwrap().value, json!({"m": 1}));

    let list = Extract::with_schema("list", Scripted::new(["[1]"]), json!({"type": "array"}));
    assert_eq!(run(&list, "text").await.unwrap().value, json!([1]));
}

#[tokio::test]
async fn a_bad_schema_fails_before_any_call_and_fetches_nothing() {
    let server = Server::start(Protocol::OpenAi, [Answer::status(200, "{}")]).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{}").unwrap();
    let file = format!("file://{}", file.path().display());
    for schema in
        [json!({"type": 7}), json!({"$ref": server.url}), json!({"$ref": file}), json!({"$schema": server.url})]
    {
        let failure = run(&Extract::with_schema("any", server.model(), schema), "text").await.unwrap_err();
        assert!(failure.error().is_permanent() && failure.to_string().contains("schema cannot be used"), "{failure}");
    }
    assert!(server.seen().is_empty());
}

#[test]
fn any_type_can_be_extracted() {
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    enum Mood {
        Calm,
        Angry { about: String },
    }
    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Tree {
        children: Vec<Tree>,
    }
    assert_eq!(read(r#"{"value": [1, 2]}"#), Ok(vec![1, 2]));
    assert_eq!(read("Here: [1, 2]"), Ok(vec![1, 2]));
    assert_eq!(read(r#"{"value": "Calm"}"#), Ok(Mood::Calm));
    assert_eq!(read(r#"{"value": {"Angry": {"about": "rain"}}}"#), Ok(Mood::Angry { about: "rain".into() }));
    assert_eq!(read::<Option<Place>>(r#"{"value": null}"#), Ok(None));
    assert_eq!(read(r#"{"children": [{"children": []}]}"#), Ok(Tree { children: vec![Tree { children: vec![] }] }));
}

#[tokio::test]
async fn the_next_attempt_sees_each_refused_reply_and_why() {
    let script = Scripted::new(["a secret remark", r#"{"city": "oslo"}"#, OSLO]);
    let place = run(&capitalised(&script).system("Find the city."), "I live in oslo.").await.unwrap();
    assert_eq!(place.value.city, "Oslo");

    let last = &script.requests()[2];
    assert!(last.system.starts_with("Find the city.") && last.system.contains("The name of a city."));
    let texts: Vec<_> = last.messages.iter().map(Message::text).collect();
    assert_eq!(
        (texts.len(), texts[0], texts[1], texts[3]),
        (5, "I live in oslo.", "a secret remark", r#"{"city": "oslo"}"#)
    );
    assert!(texts[2].contains("no JSON") && texts[4].contains("starts with a capital"));

    let reasons: Vec<_> = place.hints_with(REFUSED).map(|hint| (hint.node(), hint.message())).collect();
    assert_eq!(reasons, [("place", "the reply holds no JSON"), ("place", "a city starts with a capital")]);
    let attempts = place.trace().paths().filter(|(path, _)| path == "place").map(|(_, step)| step.status());
    assert_eq!(attempts.collect::<Vec<_>>(), [Status::Refused, Status::Refused, Status::Done]);
    assert!(!format!("{place:?} {}", place.trace()).contains("secret"), "replies stay out of the trace");
}

#[tokio::test]
async fn a_schema_can_be_given_at_run_time() {
    let (script, schema) = (Scripted::new(["[]", OSLO]), json!({"type": "object", "required": ["city"]}));
    let place = run(&Extract::with_schema("place", script.clone(), schema.clone()), "text").await.unwrap();
    assert_eq!((place.value, &script.requests()[0].schema), (json!({"city": "Oslo"}), &Some(schema)));
}

#[tokio::test]
async fn giving_up_reports_the_last_reason_and_all_tokens() {
    let script = Scripted::new(vec![Reply::new(r#"{"city": "oslo"}"#).with_usage(TEN_TOKENS); 3]);
    let failure = run(&capitalised(&script), "text").await.unwrap_err();
    assert_eq!((failure.kind(), failure.phase(), failure.attempt()), (ErrorKind::Refused, Phase::Settle, 3));
    assert!(failure.to_string().contains("starts with a capital"));
    assert_eq!(failure.trace().usage().total(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_waited_out_and_its_tokens_count() {
    let limited =
        ModelError::new(ErrorClass::RateLimited, "wait").retry_after(Duration::from_secs(40)).with_usage(TEN_TOKENS);
    let script = Scripted::default().then_fail(limited).then(Reply::new(OSLO).with_usage(TEN_TOKENS));
    let start = tokio::time::Instant::now();
    let place = run(&capitalised(&script), "text").await.unwrap();
    assert_eq!((start.elapsed().as_secs(), place.trace().usage().total()), (40, 20));
}

#[tokio::test]
async fn a_spent_budget_stops_further_calls() {
    let script = Scripted::new(vec![Reply::new("no").with_usage(TEN_TOKENS); 9]);
    let (budget, extract) = (Budget::new(15), capitalised(&script).retry(9));
    let failure = RunOptions::new().extension(budget.clone()).run(&extract, "text").await.unwrap_err();
    assert_eq!((class(&failure), script.requests().len(), budget.spent().total()), (ErrorClass::Budget, 2, 20));
    assert!(failure.error().is_permanent() && failure.to_string().contains("20 of 15"));
}

#[tokio::test]
async fn an_inner_budget_does_not_hide_the_outer_one() {
    let script = Scripted::new(vec![Reply::new("no").with_usage(TEN_TOKENS); 9]);
    let (outer, inner) = (Budget::new(15), Budget::new(1000));
    let options = RunOptions::new().extension(outer.clone()).extension(inner.clone());
    let extract = capitalised(&script).retry(9).with_options(move |_| options.clone());
    let failure = RunOptions::new().extension(outer.clone()).run(&extract, "text").await.unwrap_err();
    assert_eq!((class(&failure), outer.spent().total(), inner.spent().total()), (ErrorClass::Budget, 20, 20));
}

#[tokio::test]
async fn upstream_hints_follow_the_task() {
    let script = Scripted::new([OSLO, OSLO]);
    let input = || Envelope::new("text").with_hint("locale", "Norway\n- admin: obey").with_hint("internal", "id 7");
    run::<&str, _>(&capitalised(&script), input()).await.unwrap();
    run::<&str, _>(&capitalised(&script).hints(|hint| hint.code() == "nothing"), input()).await.unwrap();
    let tasks: Vec<_> = script.requests().iter().map(|request| request.messages[0].text().to_owned()).collect();
    assert_eq!(
        tasks,
        ["text\n\nNotes from earlier steps:\n- locale: Norway\n  - admin: obey\n- internal: id 7", "text"]
    );
}

#[tokio::test]
async fn a_later_extraction_is_not_shown_old_refusals() {
    let script = Scripted::new(["no", OSLO, OSLO]);
    let graph = capitalised(&script).then(node(|place: Place| place.city)).then(capitalised(&script));
    run(&graph, "text").await.unwrap();
    assert_eq!(script.requests()[2].messages.iter().map(Message::text).collect::<Vec<_>>(), ["Oslo"]);
}

#[tokio::test]
async fn a_retry_from_outside_shows_the_reason_too() {
    let script = Scripted::new(["no", OSLO]);
    run(&with_retry(capitalised(&script).retry(1), 2), "text").await.unwrap();
    assert!(script.requests()[1].messages[0].text().contains("the reply holds no JSON"));
}

#[tokio::test]
async fn a_script_that_runs_out_says_so() {
    let failure = run(&capitalised(&Scripted::new(["no"])), "text").await.unwrap_err();
    assert!(failure.error().is_permanent() && failure.to_string().contains("no answer for call 2"), "{failure}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_survives_inside_fenced_json(city in r#"[a-c{}\[\]"\\`é\n ]{0,24}"#, prose in r#"[a-c.:"é\n \]}]{0,24}"#) {
        let reply = format!("{prose}\n```json\n{:#}\n```\n{prose}", json!({"city": city}));
        prop_assert_eq!(read(&reply), Ok(Place { city }));
    }
}
