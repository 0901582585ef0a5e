//! Workflows run in the hosts, and only the service is scraped.

use dormouse::Status;
use dormouse::store::conformance::Verdict;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::site::{Site, until};

async fn scrape(address: &str, token: &str) -> Verdict<String> {
    let (mut connection, mut page) = (TcpStream::connect(address).await?, String::new());
    let request = format!("GET /metrics HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n");
    connection.write_all(request.as_bytes()).await?;
    connection.read_to_string(&mut page).await?;
    Ok(page)
}

pub(crate) async fn the_service_shows_what_its_hosts_measure_while_they_run_and_after(site: &Site) -> Verdict {
    let service = site.serve_with(&["serve", "--idle-exit", "20ms", "--listen", "0", "--token-file", "token"]).await?;
    let (log, token) = (service.log(), std::fs::read_to_string(site.path("token"))?);
    let address = log.split_whitespace().find_map(|word| word.strip_prefix("http://")).expect("it names its address");
    let shows = async |line: &str| {
        until(line, async || Ok(scrape(address, token.trim()).await?.lines().any(|found| found == line))).await
    };

    // Each has a host of its own, which is gone before a report is due.
    for id in ["a", "b"] {
        site.dormouse(&["start", "letter", "--id", id]).await?;
        site.rests(id, Status::Succeeded).await?;
    }
    shows(r#"dormouse_instances_started_total{workflow="letter"} 2"#).await?;
    shows(r#"dormouse_instances_ended_total{workflow="letter",status="succeeded"} 2"#).await?;
    shows(r#"dormouse_step_seconds_count{workflow="letter",outcome="succeeded"} 2"#).await?;
    shows(r#"dormouse_runnable_wait_seconds_count{workflow="letter"} 2"#).await?;

    site.dormouse(&["start", "slow", "--id", "busy"]).await?;
    shows(r#"dormouse_instances_started_total{workflow="slow"} 1"#).await?;
    assert_eq!(site.running_hosts().await?, 1);
    Ok(())
}
