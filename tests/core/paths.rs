//! Paths as data, and where they lead in a shape.

use proptest::prelude::*;
use reflow_core::Path;
use reflow_core::prelude::*;

use crate::support::*;

fn here() -> impl Node<u32, Path> {
    context_node(|_: u32, cx| Ok(cx.location()))
}

#[tokio::test]
async fn a_location_gives_each_steps_name_position_and_number() {
    let graph = pipeline("p", (probe("a"), here().named("a").wrap(Forward).retry(2)));
    let shape = graph.shape();
    let path = collect(pool(graph, from_iter([0, 0]), 2)).await.unwrap().remove(1).value;
    let parts = Vec::from_iter(path.iter().map(|step| (&**step.name(), step.position(), step.number())));
    assert_eq!((parts, path.to_string()), (vec![("p", Some(1), 1), ("a", None, 2)], "p[1]/a#2".into()));
    assert_eq!(shape.find(&path).unwrap().notes, ["up to 2 attempts"]);
    assert_eq!(shape.part(&path[1]), shape.find(&path));
}

#[test]
fn a_shape_tells_namesakes_apart_and_finds_nothing_for_another_graphs_path() {
    let shape = fork_join((probe("merge").retry(2), probe("merge").retry(3)), |(a, _)| a).shape();
    let notes = |path: &str| shape.find(&path.parse::<Path>().unwrap()).map(|part| part.notes.join(""));
    assert_eq!(notes("fork_join/merge[1]").unwrap(), "up to 3 attempts");
    for path in ["", "other", "fork_join/other", "fork_join/merge[7]", "fork_join/merge[0]/inner"] {
        assert_eq!(notes(path), None, "{path}");
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_path_parses_from_its_text_whatever_the_names(outer in r"[a/#\[\]\\é1]{1,5}", inner in r"[a/#\[\]\\é1]{1,5}") {
        let graph = map(here().named(inner), 1).named(outer);
        let path = on_paused_clock(run(&graph, vec![0])).unwrap().value.remove(0);
        prop_assert_eq!(path.to_string().parse::<Path>().unwrap(), path);
    }

    #[test]
    fn any_text_parses_as_a_path_that_then_stays_the_same(text in r"a[a/#\[\]\\019]{0,12}a") {
        let path: Path = text.parse().unwrap();
        prop_assert_eq!(path.to_string().parse::<Path>().unwrap(), path);
    }
}
