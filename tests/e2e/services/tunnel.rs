//! The contract with the tunnel's client. There is no frp here: the client is a script.

use berth_job::container::PortRange;
use berth_job::endpoint::{deployment_hash, deployment_id, public_id};
use serde_json::{Value, json};

use super::{HTTPD, QUICK, Running, checked, get_check, service, web};
use crate::support::engine::{self, docker};
use crate::support::{Node, assert_has, error_of, eventually, job};

fn node(image: &str, more: &str) -> Node {
    let allowed = "images.allow = [\"local/services\"]";
    Node::new().with(format!("{QUICK}{allowed}\n[tunnel]\nserver = \"frp.test\"\nimage = {image:?}\n{more}"))
}

#[test]
#[ignore = "needs an engine"]
fn the_client_gets_the_documented_environment_and_nothing_of_the_host() {
    engine::make_image("local/frpc:1", |root| {
        std::fs::write(root.join("entrypoint.sh"), "#!/bin/sh\nexec sleep 600\n").unwrap();
        engine::sh(&format!("chmod +x {}/entrypoint.sh", root.display()));
    });
    let mut job = job([service(
        "we\"b",
        &format!("echo %%global.host%%; {HTTPD}"),
        json!([checked(80, get_check("/cgi-bin/name")), "90-95"]),
    )]);
    job["deployment_id"] = "mine".into();
    let node = node("local/frpc:1", "env.FRP_TOKEN = \"t\"");
    let running = Running::start(&node, &job, &[]);
    let url = running.url_once("ONLINE");
    let id = running.id.clone();
    let owner = node.berth(&["logs", &id]).stdout.trim().to_owned();
    let client = format!("frpc-{id}-0");
    let inside =
        |script: &str| Some(engine::try_docker(&["exec", &client, "sh", "-c", script])).filter(|ran| ran.code == 0);
    let env = eventually("the client", || inside("env")).stdout;
    let group_key = format!("FRP_LB_GROUP_KEY={}", deployment_hash("mine", &owner));
    for line in ["FRP_SERVER_ADDR=frp.test", "FRP_SERVER_PORT=7000", "DEPLOYMENT_ID=mine", "FRP_TOKEN=t", &group_key] {
        assert_has(&env, &format!("{line}\n"));
    }
    ["NOSANA_ID", "JOB_ID"].iter().for_each(|name| assert_has(&env, &format!("{name}={id}\n")));

    let proxies: Value =
        serde_json::from_str(env.lines().find_map(|line| line.strip_prefix("FRP_PROXIES=")).unwrap()).unwrap();
    let url_id = public_id(&id, 0, PortRange { first: 80, last: 80 });
    let shared = deployment_id("mine", &owner, "we\"b");
    let expected = json!({
        "name": format!("{url_id}-we_b"), "localIp": format!("{id}-0"), "localPorts": "80", "opId": "we_b",
        "customDomain": format!("{url_id}.frp.test"), "deploymentDomain": format!("{shared}.frp.test"),
        "deploymentLoadBalancerGroup": format!("{shared}-80"), "deploymentHealthCheckPath": "/cgi-bin/name",
    });
    assert_eq!((&proxies[0], &proxies[1]["localPorts"]), (&expected, &json!("90-95")));
    assert_eq!(url, format!("https://{url_id}.frp.test"));
    assert_eq!(inside(&format!("wget -qO- {id}-0/cgi-bin/name")).unwrap().stdout.trim(), id);
    assert_eq!(docker(&["inspect", "--format", "{{len .Mounts}} {{.HostConfig.Privileged}}", &client]), "0 false");
    running.stop();
    assert_eq!(engine::remains_of(&id), [""; 0]);
}

#[test]
#[ignore = "needs an engine"]
fn a_client_that_ends_is_started_again_and_one_that_cannot_start_fails_the_op() {
    let flaky = node(crate::support::IMAGE, "command = [\"sh\", \"-c\", \"echo login failed; exit 3\"]");
    let mut running = Running::start(&flaky, &web(), &[]);
    running.process.wait_to_hear("exit code 3, and starts again in 2s: login failed");
    running.stop();
    let op = node(crate::support::IMAGE, "").run(&web()).exits(1).ops().remove(0);
    assert_has(error_of(&op), "cannot run the tunnel's client");
}

#[test]
#[ignore = "needs an engine"]
fn a_job_cannot_pose_as_the_server() {
    let op = crate::support::shell("poser", "true", json!({"args": {"image": super::IMAGE, "aliases": "FRP.test."}}));
    let ops = node(crate::support::IMAGE, "").run(&job([service("first", "true", json!(0)), op])).exits(1).ops();
    assert_has(error_of(&ops[1]), "an alias may not stand for the tunnel's server");
}
