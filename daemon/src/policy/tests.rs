use codexd_proto::replies::Profile::{self, Full, ReadOnly, Standard};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::answers::AnswerEffect;
use super::methods::{Effect, Method};
use super::places::{Granted, Places};
use super::requests::{RequestFacts, SetupFacts};
use super::seal::{Seal, Writable};
use super::setup::{Setup, ThreadParams};
use super::{Need, Permissions, callers};
use crate::codex::exec::Options;
use crate::codex::history::SavedPermissions;
use crate::codex::settings::UserSettings;
use crate::real_path::RealPath;

fn path(text: &str) -> RealPath {
    RealPath::assumed(text)
}

fn places() -> Places {
    Places {
        roots: vec![path("/home/u/project/app")],
        worktrees: vec![path("/home/u/project"), path("/home/u/linked"), path("/home/u")],
        home: Some(path("/home/u")),
        ..Places::default()
    }
}

fn least_profile(need: &Need, places: &Places) -> Profile {
    let allows = |held: &Profile| need.check(*held, false, places).is_ok();
    [ReadOnly, Standard, Full].into_iter().find(allows).unwrap()
}

fn needed(need: Need) -> Profile {
    least_profile(&need, &places())
}

fn of_exec(options: Value, cwd: &str) -> Permissions {
    let options: Options = serde_json::from_value(options).unwrap();
    Permissions::of_exec(&options, path(cwd), None, None)
}

fn user(config: Value, requirements: Value) -> UserSettings {
    let read = json!({"config": config});
    UserSettings::new(read, requirements, "/home/u/project".as_ref(), "/absent".into(), Vec::new())
}

fn amend(setup: Setup, params: Value) -> (Setup, Profile) {
    let amended = ThreadParams::new(&params).unwrap().amend(setup, Full, &Value::Null);
    (amended.setup, least_profile(&amended.need, &places()))
}

fn request(method: &str, params: Value, paths: &[(&str, &str)], floor: Option<Profile>) -> Need {
    let paths: Vec<_> = paths.iter().map(|(name, it)| (name.to_string(), path(it))).collect();
    let setup = |floor| SetupFacts { floor, cwd: path("/cwd"), writes: vec![path("/writable")] };
    let facts = RequestFacts {
        method: &Method::named(method),
        params: &params,
        workspace: &path("/workspace"),
        paths: &paths,
        private: &[path("/private")],
        thread: None,
        setup: floor.map(setup),
    };
    facts.need()
}

/// Thread parameters, each with the profile that it needs alone.
fn parameters() -> impl Strategy<Value = Vec<(&'static str, Value, Profile)>> {
    let all = vec![
        ("model", json!("m"), ReadOnly),
        ("approvalPolicy", json!("on-request"), ReadOnly),
        ("approvalsReviewer", json!("user"), ReadOnly),
        ("approvalsReviewer", json!("auto_review"), Full),
        ("config", json!({"model_verbosity": "low", "features": {"goals": true}}), ReadOnly),
        ("config", json!({"features": {"hooks": true}}), Full),
        ("config", json!({"sandbox_mode": "danger-full-access"}), Full),
        ("modelProvider", json!("other"), Full),
        ("parameterOfANewerCodex", json!(1), Full),
        ("sandbox", json!("read-only"), ReadOnly),
        ("sandbox", json!("workspace-write"), Standard),
        ("sandbox", json!("danger-full-access"), Full),
        ("sandboxPolicy", json!({"type": "workspaceWrite"}), Standard),
        ("sandboxPolicy", json!({"type": "readOnly", "networkAccess": true}), Full),
        ("sandboxPolicy", json!({"type": "workspaceWrite", "writableRoots": ["/"]}), Full),
        ("sandboxPolicy", json!({"type": "externalSandbox"}), Full),
        ("permissions", json!("mine"), Full),
    ];
    vec(select(all), 1..6)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_thread_never_needs_less_than_what_it_has_been_given(calls in parameters()) {
        let mut setup = Setup::sealed(path("/home/u/project"));
        let mut for_settings = ReadOnly;
        let mut for_sandbox = ReadOnly;
        for (name, value, alone) in calls {
            let needed;
            (setup, needed) = amend(setup, json!({name: value}));
            if name.starts_with("sandbox") || name == "permissions" {
                for_sandbox = alone;
                // A thread that has been unsealed stays so.
                for_settings = for_settings.max(alone.min(Standard));
            } else {
                for_settings = for_settings.max(alone);
            }
            prop_assert_eq!(needed, for_settings.max(for_sandbox));
            prop_assert_eq!(amend(setup.clone(), json!({})).1, needed);
            prop_assert_eq!(setup.is_sealed(), needed == ReadOnly);
            prop_assert!(!setup.is_sealed() || setup.approval_policy == "never");
        }
    }

    #[test]
    fn exec_options_and_thread_parameters_need_the_same(
        sandbox in select(vec!["read-only", "workspace-write", "danger-full-access"]),
        key in select(vec!["model", "features.goals", "features.hooks", "notify"]),
        cwd in select(vec!["/home/u/project", "/home/u/project/.git", "/elsewhere"]),
    ) {
        let session = of_exec(json!({"sandbox": sandbox, "config": [format!("{key} = 1")]}), cwd);
        let params = json!({"sandbox": sandbox, "config": {key: 1}});
        let (_, for_thread) = amend(Setup::sealed(path(cwd)), params);
        prop_assert_eq!(least_profile(&session.need(), &places()), for_thread);
    }

    #[test]
    fn skipping_the_worktrees_where_they_cannot_matter_changes_no_answer(
        owned in vec(select(vec!["home", "u", "project", "app", "linked", ".GIT"]), 0..5),
        settings in select(vec!["/home/u", "/home/u/project", "/home/u/linked/x"]),
    ) {
        let owned = path(&format!("/{}", owned.join("/")));
        let need = Need::none().owning("It", [owned]).entering(path(settings));
        let with_settings = vec![path(settings)];
        let whole = Places { with_settings: with_settings.clone(), ..places() };
        let partial = Places { with_settings, worktrees: Vec::new(), ..places() };
        if !partial.depend_on_worktrees(need.owned()) {
            prop_assert_eq!(least_profile(&need, &partial), least_profile(&need, &whole));
        }
    }
}

#[test]
fn writing_needs_the_full_profile_outside_the_roots_repository() {
    let cases = [
        ("/home/u/project/app/src", Standard),
        ("/home/u/project/other", Standard),
        ("/home/u/linked", Standard),
        ("/home/u/project-2", Full),
        ("/home/u/.ssh", Full),
        ("/home/u/project/app/.Git/hooks", Full),
        ("/home/u/project/.agents", Full),
    ];
    for (place, needed) in cases {
        let need = Need::none().owning("It", [path(place)]);
        assert_eq!(least_profile(&need, &places()), needed, "{place}");
    }
    let kept = Places { granted: Granted::Only(vec![path("/home/u/project/app")]), ..places() };
    let need = Need::none().owning("It", [path("/home/u/project/other")]);
    assert_eq!(least_profile(&need, &kept), Full);
}

#[test]
fn settings_below_the_top_of_a_project_may_have_been_planted() {
    let need = Need::none().entering(path("/home/u/project/sub/deep"));
    for (directory, needed) in
        [("/home/u", ReadOnly), ("/home/u/project", ReadOnly), ("/home/u/project/sub", Full)]
    {
        let places = Places { with_settings: vec![path(directory)], ..places() };
        assert_eq!(least_profile(&need, &places), needed, "{directory}");
    }
}

#[test]
fn each_way_out_of_an_exec_sandbox_needs_the_full_profile() {
    let needed = |permissions: Permissions| least_profile(&permissions.need(), &places());
    let plain = || of_exec(json!({}), "/home/u/project");
    assert_eq!(needed(plain()), Standard);
    for options in [
        json!({"sandbox": "read-only", "dangerously_bypass_approvals_and_sandbox": true}),
        json!({"add_dirs": ["x"]}),
        json!({"oss": true}),
        json!({"enable": ["hooks"]}),
        json!({"profile": "unread"}),
    ] {
        assert_eq!(needed(of_exec(options.clone(), "/home/u/project")), Full, "{options}");
    }
    let unconfined = SavedPermissions { unconfined: true, ..SavedPermissions::default() };
    let own = json!({"sandbox_mode": "danger-full-access"});
    assert_eq!(needed(plain().resuming(Some(&unconfined), &json!({}))), Full);
    assert_eq!(needed(plain().resuming(Some(&unconfined), &own)), Standard);
    assert_eq!(needed(plain().resuming(None, &own)), Full);
}

#[test]
fn the_table_has_each_method_once_and_an_unknown_one_counts_as_the_worst() {
    let mut names = Method::known_names();
    names.sort();
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]));
    let unknown = Method::named("thread/newInANewerCodex");
    assert_eq!((unknown.effect, unknown.is_repeatable()), (Effect::FullShell, false));
    let need = request(&unknown.name, json!({}), &[], Some(ReadOnly));
    assert_eq!(need.writes, [path("/writable"), path("/cwd")]);
    assert_eq!(needed(need), Full);
}

#[test]
fn a_request_counts_as_writing_where_it_can() {
    let copy = request("fs/copy", json!({}), &[("sourcePath", "/a"), ("toPath", "/b")], None);
    assert_eq!(copy.writes, [path("/b")]);
    assert_eq!(request("command/exec", json!({}), &[], None).writes, [path("/workspace")]);
    let goal = |status| request("thread/goal/set", json!({"status": status}), &[], Some(Standard));
    assert_eq!(goal("active").writes, [path("/writable")]);
    assert_eq!(goal("paused").writes, []);
    let read = |file| needed(request("fs/readFile", json!({}), &[("path", file)], None));
    assert_eq!((read("/a"), read("/private/auth.json")), (ReadOnly, Full));
}

#[test]
fn only_the_person_or_the_full_profile_grants_an_approval() {
    let id = codexd_proto::ids::ApprovalId("a".to_owned());
    assert_eq!(needed(AnswerEffect::Grants.need(&id, false)), Full);
    assert_eq!(needed(AnswerEffect::Grants.need(&id, true)), Standard);
    assert_eq!(needed(AnswerEffect::Nothing.need(&id, false)), ReadOnly);
    assert!(!AnswerEffect::Grants.is_for_the_person(ReadOnly));
}

#[test]
fn a_token_bounds_the_profile() {
    assert_eq!(callers::profile_of(false, Some(Standard), Some(Full)), Standard);
    assert_eq!(callers::profile_of(false, Some(Full), Some(ReadOnly)), ReadOnly);
    assert_eq!(callers::profile_of(false, None, None), Standard);
}

#[test]
fn a_seal_overrides_the_users_settings_or_refuses() {
    let home = codexd_proto::Home::locate().unwrap();
    let wide = json!({"sandbox_mode": "danger-full-access", "mcp_servers": {"s": {}}});
    let mut params = json!({"sandbox": "danger-full-access", "config": {"features.hooks": true}});
    Seal::over(&user(wide.clone(), Value::Null), &home).unwrap().impose(&mut params).unwrap();
    assert_eq!(
        (&params["sandbox"], &params["approvalPolicy"]),
        (&json!("read-only"), &json!("never"))
    );
    assert_eq!(params["config"]["features.hooks"], false);
    assert_eq!(params["config"]["mcp_servers"]["s"]["default_tools_approval_mode"], "writes");

    let only_reading = user(wide, json!({"allowedSandboxModes": ["read-only"]}));
    let writable = Writable {
        tree: "/t".into(),
        scratch: "/s".into(),
        source: "/p".into(),
        ..Writable::default()
    };
    let seal = Seal::over(&only_reading, &home).unwrap();
    assert!(seal.check_opened(&json!({"sandbox": {"type": "workspaceWrite"}}), false).is_err());
    assert!(seal.writing(Some(&writable)).is_err());
}
