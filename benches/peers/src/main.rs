//! Reflow beside its peers, in one run.

mod contest;
mod engines {
    pub mod cano;
    pub mod dagrs;
    pub mod dagx;
    pub mod graph_flow;
    pub mod orka;
    pub mod plain;
    pub mod reflow;
}
mod work;

use std::process::ExitCode;

use contest::{Entry, Role, Row};
use engines::dagx::Spawner;
use engines::{cano, dagrs, dagx, graph_flow, orka, plain, reflow};
use work::{Load, chain_answer, dag_answer, fork_answer};

const USAGE: &str = "\
reflow-peers [ROW]...                  times these rows, or all
reflow-peers --repeat ROW ENTRY TIMES  runs one entry alone, for a profiler";

fn rows() -> Vec<Row> {
    let graph = |id, title, target, answer, entries| Row { id, title, target, answer, entries, threads: 1, units: 1 };
    let chain = |id, title, target, ours: Vec<Entry>| {
        let peers = [orka::chain(), cano::chain(), graph_flow::chain(), dagx::chain()];
        graph(id, title, target, chain_answer(), ours.into_iter().chain(peers).collect())
    };
    let pool = |id, title, target, load: Load, threads| {
        let entries = [reflow::pool_of(load), reflow::keyed_pool_of(load)].into_iter().chain(plain::pools(load));
        Row { threads, units: load.items, ..graph(id, title, target, load.answer(), entries.collect()) }
    };
    let chains = vec![reflow::chain(), plain::tower_static(), plain::tower_boxed(), plain::chain()];
    let forks = vec![
        reflow::fork_of_eight(),
        orka::fork(),
        cano::fork(),
        graph_flow::fork(),
        dagx::fork(Spawner::InTask),
        dagx::fork(Spawner::Tokio),
        plain::fork(),
    ];
    let dags = vec![
        reflow::dag_built_each_run(),
        reflow::dag_built_once(),
        dagx::dag(Spawner::InTask),
        dagx::dag(Spawner::Tokio),
        dagrs::dag(),
        plain::dag(),
    ];
    vec![
        chain("chain", "Ten async struct nodes", Some(5.5), chains),
        chain("hints", "The same, each leaving a hint", Some(3.0), vec![reflow::chain_with_hints()]),
        chain("deadline", "The same, under a deadline", Some(4.0), vec![reflow::chain_with_a_deadline()]),
        chain("listener", "The same, with a listener", None, vec![reflow::chain_with_a_listener()]),
        pool("pool1", "A pooled item, one thread", Some(1.5), Load::TRIVIAL, 1),
        pool("pool2", "A pooled item, two threads", Some(1.0), Load::TRIVIAL, 2),
        graph("fork", "Eight async branches and a join", Some(5.0), fork_answer(), forks),
        graph("dag", "A DAG of 1,000 async steps, built and run", Some(2.5), dag_answer(), dags),
        pool("cpu", "20 µs of CPU an item, two threads", Some(1.5), Load::CPU, 2),
        pool("skewed", "An item of skewed waits, two threads", None, Load::SKEWED, 2),
        pool("turning", "Items that turn to 20 µs of CPU halfway, two threads", None, Load::TURNING, 2),
        pool("consumer", "A consumer that takes 5 µs an item, two threads", None, Load::SLOW_CONSUMER, 2),
        pool("tiny1", "An item of a batch of eight, one thread", None, Load::TINY, 1),
        pool("tiny2", "An item of a batch of eight, two threads", None, Load::TINY, 2),
    ]
}

fn main() -> ExitCode {
    let (rows, arguments) = (rows(), Vec::from_iter(std::env::args().skip(1)));
    if obey(&rows, &arguments).is_some() {
        return ExitCode::SUCCESS;
    }
    eprintln!("{USAGE}\n");
    for row in rows {
        eprintln!("{}: {:?}", row.id, Vec::from_iter(row.entries.iter().map(|entry| entry.name)));
    }
    ExitCode::FAILURE
}

/// `None` if the arguments make no sense.
fn obey(rows: &[Row], arguments: &[String]) -> Option<()> {
    let find = |id: &String| rows.iter().find(|row| row.id == id);
    match arguments {
        [] => compare(&Vec::from_iter(rows)),
        [flag, id, name, times] if flag == "--repeat" => {
            let row = find(id)?;
            let entry = row.entries.iter().find(|entry| entry.name == name)?;
            println!("{:.0} ns", row.repeat(entry, times.parse().ok()?));
        }
        ids => compare(&ids.iter().map(find).collect::<Option<Vec<_>>>()?),
    }
    Some(())
}

fn compare(rows: &[&Row]) {
    println!("| Workload | Reflow, ns | Fastest other way | Its ns | Ratio | Target |\n|---|---|---|---|---|---|");
    let mut every_entry = String::from("| Row | Entry | ns | Counts |\n|---|---|---|---|");
    for row in rows {
        let scores = Vec::from_iter(row.entries.iter().zip(row.medians()));
        let fastest = |role| {
            let scores = scores.iter().filter(|(entry, _)| entry.role == role);
            scores.min_by(|a, b| a.1.total_cmp(&b.1)).expect("every row has Reflow and a peer")
        };
        let ((_, ours), (peer, theirs)) = (fastest(Role::Reflow), fastest(Role::Peer));
        let (ratio, target) = (theirs / ours, row.target.map(|target| target.to_string()).unwrap_or_default());
        println!("| {} | {ours:.0} | {} | {theirs:.0} | {ratio:.2} | {target} |", row.title, peer.name);
        for (entry, nanos) in scores {
            let counts = if entry.role == Role::Reference { "no" } else { "yes" };
            every_entry += &format!("\n| `{}` | {} | {nanos:.0} | {counts} |", row.id, entry.name);
        }
    }
    println!("\n{every_entry}");
}
