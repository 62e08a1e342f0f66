//! The agent's flags for a Kubernetes node.

use std::path::PathBuf;

use clap::Args;
use warpmeter::config::AggregatorConfig;
use warpmeter::ipc::server::Listener;

#[derive(Debug, Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct ClusterOptions {
    /// Ask the kubelet which pods hold each GPU, at its pod-resources socket
    #[arg(long, env = "WARPMETER_KUBELET_SOCKET", value_name = "FILE")]
    kubelet_socket: Option<PathBuf>,
    /// The host's name, since a pod has one of its own
    #[arg(long, env = "WARPMETER_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// Take counts from any container, but show and set nothing for one other than the agent's own
    #[arg(long, env = "WARPMETER_ISOLATED", value_parser = clap::builder::BoolishValueParser::new())]
    isolated: bool,
}

impl ClusterOptions {
    pub fn apply(&self, config: AggregatorConfig, listener: &mut Listener) -> AggregatorConfig {
        if self.isolated {
            listener.isolate();
        }
        AggregatorConfig { kubelet_socket: self.kubelet_socket.clone(), name: self.node_name.clone(), ..config }
    }
}
