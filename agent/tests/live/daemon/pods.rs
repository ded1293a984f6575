//! Kubernetes' names, and the series of a node.

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::mentions;
use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::pods::Node;
use pagestall_testkit::serial;
use pagestall_testkit::workload::Workload;

#[test]
fn a_pod_is_a_target() {
    let (_turn, node) = (serial(), Node::new());
    let pods = ["shop", "bank"].map(|namespace| node.pod(namespace, "db-0", "db"));
    let loads = pods
        .each_ref()
        .map(|it| Workload::new("block").inside(&it.container).start());
    let watch = |pod| {
        Attribute::under(node.pagestall())
            .args([
                "attribute",
                "--format=json",
                "--duration=200ms",
                "--pod",
                pod,
            ])
            .run()
    };

    let report = pagestall_testkit::json::Json::parse(&watch("bank/db-0").expect_code(0).stdout);
    let [process] = &report.list("processes")[..] else {
        panic!("{}", report.0);
    };
    assert_eq!(process.at("pid"), loads[1].pid());
    assert_eq!(
        ["namespace", "pod", "container"].map(|it| process.text(it)),
        ["bank", "db-0", "db"]
    );
    assert_eq!(report.text("host.name"), Node::NAME);
    mentions(
        &watch("db-0").expect_code(1).stderr,
        &["bank/db-0, shop/db-0", "namespace"],
    );
    mentions(
        &watch("db").expect_code(1).stderr,
        &["no pod db", "similar names: bank/db-0"],
    );
}

#[test]
fn thirty_pods_are_named_within_the_limit_on_series() {
    let (_turn, node) = (serial(), Node::new());
    let pods = Vec::from_iter((0..30).map(|at| node.pod("shop", &format!("web-{at}"), "web")));
    let daemon = Daemon::under(node.pagestall(), "");
    let loads = Vec::from_iter(pods.iter().map(|pod| {
        let pause = Workload::new("block")
            .named("pause")
            .inside(&pod.sandbox)
            .start();
        (
            pause,
            Workload::new("spin")
                .named("web")
                .inside(&pod.container)
                .start(),
        )
    }));
    let metrics = pagestall_testkit::process::wait_for("work in every pod", || {
        let metrics = daemon.scrape();
        let times = metrics.select(
            "thread_seconds_total",
            &[("name", "web"), ("cause", "on_cpu")],
        );
        (times.iter().filter(|it| it.1 > 0.06).count() == pods.len()).then_some(metrics)
    });
    drop(loads);

    let series: usize = metrics.0.values().map(|it| it.len()).sum();
    assert!(series <= 1500, "{series}");
    for pod in (0..pods.len()).map(|at| format!("web-{at}")) {
        let of_pod = [("node", Node::NAME), ("namespace", "shop"), ("pod", &pod)];
        assert_eq!(metrics.sum("processes", &of_pod), 2.0, "{pod}");
        let of_container = [&of_pod[..], &[("container", "web")]].concat();
        assert!(
            metrics.has("cgroup_cache_room_bytes", &of_container),
            "{pod}"
        );
    }
}
