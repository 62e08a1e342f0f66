//! The agent's configuration file.

use serde_json::json;

use crate::network::*;
use crate::receiver::Receiver;
use crate::support::*;

#[test]
fn flags_win_over_variables_and_those_over_the_file() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    sandbox.gpus("gpu=1 celsius=61");
    let settings = format!(
        "\u{feff}# As Windows saves it.\n\ninterval = ' 50 MS'\nlisten = '127.0.0.1:0'\ncompat = ['NV_Monitor']\n\
         without = ['core']\ncsv = 'file.csv'\nrecord = 'file.rec'\nanomaly_dir = 'logs'\nnode_name = 'n1'\n\
         [thresholds]\ngpu_celsius = 60\n\
         [otlp]\nurl = '{}'\npreset = 'Dynatrace'\ninterval = 0.1\nheaders = {{ a = 'file', b = 'file' }}\n\
         resource = {{ cluster = 'c1' }}\n",
        receiver.url
    );
    sandbox.file("etc/agent.toml", settings.replace('\n', "\r\n"));
    let variables = [
        ("WARPMETER_CONFIG", "etc/agent.toml"),
        ("WARPMETER_CSV", "variable.csv"),
        ("WARPMETER_RECORD", "variable.rec"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "b=variable"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "none"),
    ];
    let agent = sandbox.agent(sandbox.warpmeter("agent --csv flag.csv --without=").envs(variables));
    sandbox.snapshot_like(json!({"alarms": [{"kind": "gpu_temperature", "number": 61}]}));
    let names = ["flag.csv", "variable.rec", "etc/logs", "variable.csv", "etc/file.csv", "etc/file.rec"];
    assert_eq!(names.map(|name| sandbox.path(name).exists()), [true, true, true, false, false, false]);
    assert_has(&scrape(port_of(&agent), ""), "nv_gpu_temperature_celsius{gpu=\"0\"} 61\n");

    let request = receiver.next();
    assert!(request.head.contains("\na: file\r\nb: variable\r\n"), "{}", request.head);
    assert!(!request.head.contains("content-encoding") && request.resource["cluster"] == "c1");
    assert_eq!(request.resource["host.name"], "n1");
    assert!(request.points.iter().all(|point| point.delta == point.monotonic));
}

#[test]
fn values_are_read_as_people_type_them() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1 celsius=61");
    let settings = "anomaly_dir = '~/logs'\nrecord_max_size = '1G'\nlisten = '127.0.0.1:0'\ncompat = 'nv-monitor'\n\
                    without = 'host, core'";
    sandbox.file("home/etc/agent.toml", settings);
    let mut command = sandbox.warpmeter("agent --config=~/etc/agent.toml --csv ~no-such-user.csv");
    let agent = sandbox.agent(command.env("WARPMETER_RECORD", "~/recording"));
    let metrics = scrape(port_of(&agent), "");
    assert!(metrics.contains("\nnv_gpu_temperature_celsius") && !metrics.contains("\nsystem_memory_"), "{metrics}");
    agent.stop();
    let names = ["home/logs", "home/recording", "~no-such-user.csv", "~", "home/etc/~"];
    assert_eq!(names.map(|name| sandbox.path(name).exists()), [true, true, true, false, false]);

    let home = stdout_of(sandbox.command("sh").args(["-c", "printf %s ~root"]));
    assert_eq!(warpmeter::os::paths::expand_home("~root/logs".into()), std::path::Path::new(&home).join("logs"));
    let expanded = ["$HOME/logs", "${HOME}/logs"].map(|path| warpmeter::os::paths::expand_home(path.into()));
    assert_eq!(expanded.to_vec(), vec![std::env::home_dir().unwrap().join("logs"); 2]);
}

#[test]
fn an_empty_variable_is_unset_but_for_a_list_and_a_token() {
    let sandbox = Sandbox::new();
    sandbox.file("agent.toml", "listen = '127.0.0.1:0'\nwithout = ['host']");
    let help = stdout_of(&mut sandbox.warpmeter("agent --help"));
    let names = help.split("[env: ").skip(1).filter_map(|rest| Some(rest.split_once(['=', ']'])?.0));
    let mut command = sandbox.warpmeter("agent --config agent.toml");
    let is_the_sandboxes = |name: &str| command.get_envs().any(|(set, _)| set == name);
    let empty = Vec::from_iter(names.filter(|name| !is_the_sandboxes(name) && !name.contains("TOKEN")));
    assert!(empty.len() > 15, "{empty:?}");
    let agent = sandbox.agent(command.envs(empty.iter().map(|name| (name, ""))));
    assert_has(&scrape(port_of(&agent), ""), "\nsystem_memory_");
    agent.stop();
    refuse(command.env("WARPMETER_TOKEN", ""), 1, "WARPMETER_TOKEN");
    succeed(
        sandbox
            .warpmeter("run -- true")
            .envs(["BUDGET", "EXACT", "LIBRARY"].map(|name| (format!("WARPMETER_{name}"), ""))),
    );
}

#[test]
fn one_file_in_two_roles_is_refused_and_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.file("etc/agent.toml", "csv = 'agent.toml'");
    refuse(&mut sandbox.warpmeter("agent --config etc/agent.toml"), 1, "--config and --csv both name");
    refuse(&mut sandbox.warpmeter("agent --csv log --record etc/../log"), 1, "--csv and --record both name");
    assert!(sandbox.path("etc/agent.toml").exists() && !sandbox.path("log").exists());
}

#[test]
fn the_log_says_once_what_gives_no_metrics() {
    let sandbox = Sandbox::new();
    let agent = sandbox.agent(&mut sandbox.warpmeter("agent --interval 50ms --compat dcgm --kubelet-socket absent"));
    let has_failed = |name| source(&sandbox.snapshot(), name)["failures"].as_u64() >= Some(1);
    eventually("both have failed", || (has_failed("nvml") && has_failed("kubelet")).then_some(()));
    // The loop turns again for this.
    sandbox.snapshot();
    let log = text(&agent.stop().stderr);
    for words in ["the source nvml fails: ", "the source kubelet fails: ", "nothing is served without --listen"] {
        assert_eq!(log.matches(words).count(), 1, "{log}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let sandbox = Sandbox::new();
    let cases: [(&[u8], &str); 14] = [
        (b"\nintervall = '1s'", "agent.toml: line 2: unknown field `intervall`, expected one of `interval`"),
        (b"interval = '1 week'", "line 1, interval: it is not a time from 50ms to 60m"),
        (b"interval = 1s", "line 1, interval: "),
        (b"listen = 9400", "line 1, listen: it should be like 127.0.0.1:9400"),
        (b"compat = ['nvtop']", "line 1, compat: \"nvtop\" is neither"),
        (b"without = 3", "line 1, without: it should be a name or a list of names"),
        (b"csv = 'a'\ncsv = 'b'", "line 2: duplicate key"),
        (b"[otlp]\nprotocol = 'json'", "line 2, protocol: it should be http/protobuf or grpc"),
        (b"[otlp]\nheaders = { Authorization = secret }", "line 2, headers: "),
        (b"[otlp]\nurl = 'http://127.0.0.1:port'", "URL should be like"),
        (b"[anomalies]\nmax_size = 'big'", "line 2, max_size: it is not a size"),
        (b"[thresholds]\ngpu_celsius = '80'", "line 2, gpu_celsius: invalid type"),
        (b"[thresholds]\nio_some_percent = [30, 15, 5]", "io_some_percent must not fall"),
        (b"\xff\xfec\0s\0v\0", "it is not text in UTF-8"),
    ];
    for (content, why) in cases {
        sandbox.file("agent.toml", content);
        refuse(&mut sandbox.warpmeter("agent --config agent.toml"), 1, why);
        assert!(!text(&sandbox.warpmeter("agent --config agent.toml").output().unwrap().stderr).contains("secret"));
    }
    refuse(&mut sandbox.warpmeter("agent --config absent.toml"), 1, "cannot read absent.toml");
}

#[test]
fn the_log_level_hides_lesser_messages_and_never_an_error() {
    let sandbox = Sandbox::new();
    let says_so = |level| {
        let stderr = stderr_of(sandbox.warpmeter("report --duration 50ms").env("WARPMETER_LOG_LEVEL", level));
        stderr.contains("warpmeter: measuring for")
    };
    assert_eq!(["", "nonsense", "debug", "WARN"].map(says_so), [true, true, true, false]);
    for level in ["error", "off"] {
        refuse(sandbox.warpmeter("diff a b").env("WARPMETER_LOG_LEVEL", level), 2, "cannot read a");
    }
}
