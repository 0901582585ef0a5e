//! Hosts of one application that have different files.

use dormouse_files::Folder;

use crate::*;

#[tokio::test]
async fn a_host_keeps_the_workflow_of_another_host_with_the_same_process_id() {
    let store = dormouse::open("memory://").await.unwrap();
    let directories = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
    let text = format!("{HEADER}schedule: {{cron: 30 2 * * *}}\ndo: []");
    std::fs::write(directories[0].path().join("flow.yaml"), text).unwrap();
    let start_host = async |index: usize| {
        Folder::new(directories[index].path()).with_application("shop").host(&store).await.unwrap()
    };
    let count_schedules = async || Client::new(&store).schedules().list().try_collect::<Vec<_>>().await.unwrap().len();

    let (first, _second) = (start_host(0).await, start_host(1).await);
    assert_eq!(count_schedules().await, 1);
    first.shutdown(secs(0)).await;
    let _third = start_host(1).await;
    assert_eq!(count_schedules().await, 0);
}
