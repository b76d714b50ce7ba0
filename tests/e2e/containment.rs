//! What a container gets, and what it can reach. Every listener here is the test's own.

use serde_json::json;

use crate::support::engine::{self, sh};
use crate::support::{Node, Process, Ran, assert_has, eventually, job, log_of, script, shell};

const SURVEY: &str = "df -k /dev/shm | awk 'END { print $2 }'; cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null
    awk '/^(Umask|CapEff|NoNewPrivs|Seccomp):/ { print $2 }' /proc/self/status; touch /new 2>/dev/null && echo writable || echo read-only";

fn survey(node: &Node, args: serde_json::Value) -> String {
    log_of(&node.run(&job([shell("survey", SURVEY, json!({"args": args}))])).exits(0).ops()[0]).replace('\n', " ")
}

#[test]
#[ignore = "needs an engine"]
fn the_defaults_apply_and_each_is_a_setting() {
    let node = Node::new();
    assert_eq!(survey(&node, json!({})), "4194304 16384 0022 00000000a00405fb 1 2 writable ");
    node.configure(
        "[containers]\nshared-memory = \"8MiB\"\npids = 50\nread-only-root = true\nno-new-privileges = false\ncapabilities = [\"KILL\"]",
    );
    assert_eq!(survey(&node, json!({})), "8192 50 0022 0000000000000020 0 2 read-only ");
    assert_has(&survey(&node, json!({"shm_size": "1.5g"})), "1572864 ");
}

#[test]
#[ignore = "needs an engine"]
fn cpu_and_memory_limits_hold_and_a_kill_is_diagnosed() {
    let node = Node::new().with("[containers]\nmemory = \"32MiB\"\ncpus = 0.5");
    let eat = "cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null; sleep 1; exec dd if=/dev/zero of=/dev/null bs=200M count=1";
    let op = node.run(&script(eat)).exits(1).says("exit code 137, out of memory").ops().remove(0);
    assert_eq!(op["diagnostics"]["state"]["OOMKilled"], true);
    assert!(log_of(&op).starts_with("50000"));
    // Its command outlives this kill, and must not be said to have died of it.
    let outlived = node.run(&script("dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 1")).exits(0);
    assert!(!outlived.stderr.contains(", out of memory"), "{}", outlived.stderr);
}

#[test]
#[ignore = "needs an engine and nginx"]
fn real_nginx_starts_and_drops_to_its_own_user() {
    engine::make_image("local/nginx:1", |root| {
        engine::add_program(root, "nginx");
        sh(&format!(
            "cd {}; mkdir -p etc/nginx var/lib/nginx var/log/nginx run srv; echo served > srv/index.html
             echo 'web:x:101:101::/:' > etc/passwd; echo 'web:x:101:' > etc/group
             echo 'user web; events {{}} http {{ server {{ listen 80; root /srv; }} }}' > etc/nginx/nginx.conf",
            root.display()
        ));
    });
    let script = "nginx && wget -qO- http://127.0.0.1/ && ps | awk '/[w]orker process/ { print $2; exit }'";
    let ran = Node::new().run(&job([shell("web", script, json!({"args": {"image": "local/nginx:1"}}))])).exits(0);
    assert_eq!(log_of(&ran.ops()[0]), "served\nweb\n");
}

/// A second machine, in a namespace, with a public (documentation), a private and a link-local address.
const NEIGHBOUR: &str = "ip netns add neighbour; ip link add near type veth peer name far netns neighbour
    for net in 203.0.113 192.168.77 169.254.77; do ip addr add $net.1/24 dev near; ip -n neighbour addr add $net.2/24 dev far; done
    ip link set near up; ip -n neighbour link set far up; ip -n neighbour route add default via 203.0.113.1";
const LISTEN: &str = "nc -ll -p 7007 -e echo reached";

#[test]
#[ignore = "needs an engine, in a network namespace of its own"]
fn a_job_reaches_the_internet_and_nothing_else() {
    let node = Node::new().with("containers.stop-grace = 0");
    sh(NEIGHBOUR);
    let listen = |prefix| Process::spawn(node.program("sh").args(["-c", &format!("exec {prefix} busybox {LISTEN}")]));
    let _listeners = [listen(""), listen("ip netns exec neighbour")];
    for address in ["203.0.113.1:7007", "203.0.113.2:7007"] {
        eventually(address, || std::net::TcpStream::connect(address).ok());
    }
    let _other = node.start(&script(&format!("{LISTEN} & hostname -i; echo listening; wait")), &[]);
    let other = node.berth(&["logs", &node.job_that_printed("listening")]).stdout.lines().next().unwrap().to_owned();
    let places = format!(
        "internet=203.0.113.2 lan=192.168.77.2 link-local=169.254.77.2 host=203.0.113.1 other-job={other} \
         gateway=$(ip route | awk '/default/ {{ print $3 }}')"
    );
    let probe = script(&format!(
        "for place in {places}; do (nc -w 3 ${{place#*=}} 7007 </dev/null 2>&1 | grep -q ^reached && echo ${{place%=*}}) & done | sort"
    ));
    let reached = |ran: Ran| log_of(&ran.exits(0).ops()[0]).replace('\n', " ");
    assert_eq!(reached(node.run(&probe)), "internet ");
    node.configure("network.allow = [\"192.168.77.0/24:7007\", \"10.0.0.0/8:1\"]");
    assert_eq!(reached(node.run(&probe)), "internet lan ");
    node.configure("network.firewall = \"off\"");
    let unguarded = reached(node.run(&probe));
    assert!(unguarded.starts_with("gateway host internet lan link-local "), "{unguarded}");

    let tools = tempfile::tempdir().unwrap();
    sh(&format!("ln -s /bin/false {}/nft", tools.path().display()));
    node.configure("");
    let path = format!("{}:{}", tools.path().display(), std::env::var("PATH").unwrap());
    let file = node.write("probe.json", probe.to_string());
    let by_iptables = Ran::of(node.command(&["run", "--json", file]).env("PATH", path));
    assert_eq!(reached(by_iptables), "internet ");
}

#[test]
#[ignore = "needs an engine"]
fn a_network_is_reused_until_it_is_pruned_with_its_rules() {
    let node = Node::new();
    let subnet = || log_of(&node.run(&script("ip route | grep default")).exits(0).ops()[0]);
    assert_eq!(subnet(), subnet());
    let networks = engine::docker(&["network", "ls"]);
    let rules = sh("nft list tables");
    let pruned = node.berth(&["prune", "--json"]).exits(0).json();
    let [name] = &pruned["networks"].as_array().unwrap()[..] else { panic!("{pruned}") };
    let name = name.as_str().unwrap();
    assert!(networks.contains(name) && rules.contains(name));
    assert!(!engine::docker(&["network", "ls"]).contains(name) && !sh("nft list tables").contains(name));
}
