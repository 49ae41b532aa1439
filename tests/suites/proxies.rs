//! Behind real proxies, a caller's own forwarding headers gain nothing.

use std::process::Command;

use weirgate::Proxies;
use weirgate::gate::Options;
use weirgate_tests::{Process, free_address, get};

use crate::adapters::axum::Axum;
use crate::contract::{Server, per_minute};

const NGINX: &str = "
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {
        listen FRONT;
        location / { proxy_pass http://BACK; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }
    }
}
";

const HAPROXY: &str = "
global
    maxconn 100
listen app
    mode http
    timeout connect 9s
    timeout client 9s
    timeout server 9s
    bind FRONT
    option forwardfor
    server app BACK
";

async fn check(program: &str, arguments: &[&str], config: &str) {
    for proxies in [Proxies::hops(1), Proxies::networks(["127.0.0.1"])] {
        let back = Server::<Axum>::new(per_minute::<Axum>(2).trust(proxies.unwrap())).await;
        let (folder, front) = (tempfile::tempdir().unwrap(), free_address());
        let config =
            config.replace("FRONT", &front.to_string()).replace("BACK", &back.address.to_string());
        std::fs::write(folder.path().join("proxy.conf"), config).unwrap();
        let _proxy =
            Process::serve(Command::new(program).args(arguments).current_dir(&folder), front).await;

        let forging = |value: &[u8]| get("/quota").from(2).with("x-forwarded-for", value);
        assert_eq!(forging(b"192.0.2.1").send(front).await.body, "None Some(1) Some(127.0.0.2)");
        for (call, status) in [
            (forging(b"127.0.0.3, 127.0.0.1"), 200),
            (forging(b"\xff\""), 429),
            (forging(b"192.0.2.2").with("x-forwarded-for", "192.0.2.3,"), 429),
            (forging(b"").with("forwarded", "for=192.0.2.4").with("x-real-ip", "192.0.2.4"), 429),
            (get("/").from(3), 200),
        ] {
            assert_eq!(call.send(front).await.status, status);
        }
    }
}

#[tokio::test]
async fn nginx_appends_to_the_callers_line() {
    check("nginx", &["-e", "error.log", "-p", ".", "-c", "proxy.conf"], NGINX).await;
}

#[tokio::test]
async fn haproxy_adds_a_line_of_its_own() {
    check("haproxy", &["-db", "-f", "proxy.conf"], HAPROXY).await;
}
