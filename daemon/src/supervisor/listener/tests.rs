use codexd_proto::ids::{ProcessId, Subject};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::process::Process;
use crate::real_path::RealPath;
use crate::turns::Exchange;
use crate::turns::claims::Claimant;

const METHODS: &str = "turn/started turn/completed item/started item/completed error \
    item/agentMessage/delta thread/tokenUsage/updated thread/goal/updated thread/goal/cleared \
    thread/started thread/closed serverRequest/resolved account/rateLimits/updated model/rerouted \
    item/commandExecution/requestApproval item/fileChange/requestApproval \
    item/tool/requestUserInput thread.started turn.started turn.completed turn.failed item.started";
const KEYS: &str = "id threadId turnId turn item itemId type status delta text error willRetry \
    message codexErrorInfo goal thread parentThreadId requestId tokenUsage total last totalTokens \
    inputTokens usage input_tokens rateLimits primary usedPercent resetsAt changes \
    receiverThreadIds agentThreadId phase delivery questions";
const WORDS: &str = "t a b completed interrupted active agentMessage commandExecution fileChange \
    commentary partial_answer async userMessage {} unauthorized token=Zq81mVx0 語";

fn word(of: &'static str) -> impl Strategy<Value = &'static str> {
    select(Vec::from_iter(of.split(' ')))
}

/// Codex's own names, with values of any type under them.
fn object() -> impl Strategy<Value = Value> {
    let members = |inner| vec((word(KEYS), inner), 0..6).prop_map(Value::from_iter);
    let odd = vec![json!(null), json!(true), json!(u64::MAX), json!(-1), json!(0.5), json!("")];
    let leaf = prop_oneof![word(WORDS).prop_map(Value::from), select(odd)];
    let any = leaf.prop_recursive(3, 24, 4, move |inner| {
        prop_oneof![4 => members(inner.clone()), 1 => vec(inner, 0..3).prop_map(Value::from)]
    });
    members(any.boxed())
}

fn listener(role: Role) -> Listener {
    let process = ProcessId::random();
    let subject = Subject::local();
    let claimant = Claimant { subject, codex_home: "/".into() };
    let exchange = Exchange::default();
    let job = match role {
        Role::Exec => Kind::ExecJob { round: 0, reported: None },
        Role::Runtime { .. } => Kind::ThreadJob { exchange, round: 0, pending: Vec::new() },
    };
    let turns =
        [("job", job), ("thread", Kind::thread(Exchange::default()))].map(|(work, kind)| {
            let mut turn =
                Turn::new(kind, process.clone(), claimant.clone(), RealPath::assumed("/"));
            turn.thread = Some(ThreadId("t".into()));
            (WorkId(work.into()), turn)
        });
    let keeper = Process::this().unwrap().identity();
    let mark = "1".parse().unwrap();
    let record = ProcessRecord::new(process, role, claimant, keeper, mark);
    Listener::new(record, turns.into(), Duration::from_secs(1))
}

fn runtime() -> Role {
    Role::Runtime { sharing: String::new(), generation: String::new() }
}

fn written(listener: &mut Listener) -> Vec<Value> {
    let read = |order| match order {
        Order::Write(write) => serde_json::from_slice(&write.data).ok(),
        _ => None,
    };
    listener.orders().filter_map(read).collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_codex_says_a_turn_can_be_stored_and_ends_once(
        role in prop_oneof![3 => Just(true), 1 => Just(false)],
        said in vec((word(METHODS), 0..4u8, object()), 0..30),
    ) {
        let mut listener = listener(if role { runtime() } else { Role::Exec });
        let job = WorkId("job".into());
        let mut end = None;
        for (number, (method, form, mut params)) in said.into_iter().enumerate() {
            params["threadId"] = "t".into();
            let line = match form {
                _ if !role => {
                    params["type"] = method.into();
                    params
                }
                0 => json!({"id": "job start", "result": params}),
                1 => json!({"id": number, "method": method, "params": params}),
                _ => json!({"method": method, "params": params}),
            };
            listener.lines(line.to_string().as_bytes());
            for (work, track) in &mut listener.tracks {
                let Some(change) = track.take_change(work) else { continue };
                let stored = serde_json::to_vec(&change.turn).unwrap();
                prop_assert_eq!(serde_json::from_slice::<Turn>(&stored).unwrap(), change.turn);
            }
            end = end.or(listener.tracks[&job].turn.end.clone());
            prop_assert_eq!(&listener.tracks[&job].turn.end, &end);
        }
        listener.exited(Exit::Code(1));
        for Track { turn, .. } in listener.tracks.values() {
            prop_assert!(!turn.is_working() && turn.pending().is_empty());
        }
    }

    #[test]
    fn requests_reach_codex_in_order_and_never_overfill_its_queue(
        steps in vec((0..150usize, 0..150usize), 1..8),
    ) {
        let mut listener = listener(runtime());
        let mut queue = Vec::new();
        let mut made = 0;
        let mut taken = Vec::new();
        for (make, take) in steps.into_iter().chain([(0, 128); 12]) {
            for number in made..made + make {
                listener.request("test", json!(number), oneshot::channel().0);
            }
            made += make;
            queue.extend(written(&mut listener));
            prop_assert!(queue.len() <= 128);
            for request in queue.drain(..take.min(queue.len())) {
                // The test's own requests get no answer, like commands that run for long.
                match request["params"].as_u64() {
                    Some(number) => taken.push(number as usize),
                    None => listener.lines(json!({"id": request["id"]}).to_string().as_bytes()),
                }
            }
        }
        prop_assert_eq!(taken, Vec::from_iter(0..made));
    }
}
