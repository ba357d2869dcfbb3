use std::path::{Path, PathBuf};

use serde_json::json;

use crate::definition::devcontainer::Base;
use crate::definition::devcontainer::settings::Settings;
use crate::definition::devcontainer::stored::Stored;
use crate::definition::service::{Command, Service, VolumeSource};

/// The first file is the Compose file. Git ignores those whose names end in `local`.
fn copy(files: &[(&str, &str)]) -> Stored {
    let path = |name: &str| Path::new("/p").join(name);
    let (variables, texts): (Vec<_>, Vec<_>) = files
        .iter()
        .map(|(name, text)| (path(name), (*text).to_owned()))
        .partition(|it| it.0.to_string_lossy().contains(".env"));
    Stored {
        file: path(".devcontainer/devcontainer.json"),
        project: "/p".into(),
        config: json!({ "dockerComposeFile": format!("../{}", files[0].0), "service": "app" })
            .as_object()
            .cloned()
            .unwrap(),
        withheld: files.iter().filter(|it| it.0.ends_with("local")).map(|it| (path(it.0), it.0.into())).collect(),
        variable_files: variables.into_iter().collect(),
        texts: texts.into_iter().collect(),
        has_services: true,
        ..Stored::default()
    }
}

fn read(copy: &Stored, granted: &[&str]) -> Settings {
    Settings::read(copy, &[], &granted.iter().map(|id| (*id).to_owned()).collect::<Vec<_>>())
}

fn service<'a>(settings: &'a Settings, name: &str) -> &'a Service {
    settings.services.get(&name.parse().unwrap()).unwrap_or_else(|| panic!("no {name}: {:?}", settings.notes))
}

fn variables(service: &Service) -> Vec<String> {
    service.env.iter().map(|(name, value)| format!("{}={}", name.0, value.0)).collect()
}

#[test]
fn files_extend_and_include_each_other_with_paths_and_variables_of_their_own() {
    let main = "include: [sub/more.yml]
x-common: &common {restart: always}
services:
  app: {image: a, depends_on: {db: {condition: service_healthy}}, volumes: ['..:/workspaces:cached', 'cache:/c']}
  db:
    <<: *common
    extends: {file: base/db.yml, service: postgres}
    environment: [B=own, 'C=${TAG}']
    command: postgres -c 'a b'
    volumes: ['data:/data']
    ports: !reset []
  debug: {image: d, profiles: [debug]}
  tools: {image: t, profiles: [tools], depends_on: [app]}";
    let base =
        "services:\n  postgres: {image: 'pg:${TAG:-1}', environment: {A: 1, B: base}, command: [x], ports: ['1:1'],
    volumes: ['./init.sql:/init.sql:ro', './old:/data']}";
    let more = "services:\n  worker: {build: {args: {V: '$TAG $OWN'}}, links: ['db:sql']}";
    let files = [
        ("compose.yml", main),
        ("base/db.yml", base),
        ("sub/more.yml", more),
        ("sub/Dockerfile", "FROM w"),
        (".env", "TAG=17\nCOMPOSE_PROFILES=tools"),
        ("sub/.env", "TAG=lost\nOWN=sub"),
    ];
    let settings = read(&copy(&files), &[]);
    assert!(settings.services.keys().map(|name| name.as_str()).eq(["db", "tools", "worker"]));
    let db = service(&settings, "db");
    assert_eq!(
        (db.image.as_ref().unwrap().as_str(), variables(db)),
        ("pg:17", ["A=1", "B=own", "C=17"].map(String::from).into())
    );
    assert_eq!(db.command, Some(Command::Words(["postgres", "-c", "a b"].map(String::from).into())));
    let sources: Vec<_> = db.volumes.iter().map(|volume| (volume.source.clone(), volume.writable)).collect();
    assert_eq!(
        sources,
        [(VolumeSource::Named("data".into()), true), (VolumeSource::Project("base/init.sql".into()), false)]
    );
    assert!(!db.composed.is_optional && db.composed.aliases.iter().any(|alias| alias.0 == "sql"));
    assert!(service(&settings, "tools").composed.follows_box);
    let (context, args) = (PathBuf::from("/p/sub"), vec![("V".into(), "17 sub".into())]);
    assert_eq!(
        service(&settings, "worker").base(),
        Some(Base::Build { dockerfile: "FROM w".into(), context, args, target: None })
    );
    assert_eq!(
        (settings.project_at, settings.volumes.len(), settings.requests),
        (Some("/workspaces/p".into()), 1, vec![])
    );
}

#[test]
fn what_is_the_hosts_is_only_asked_for() {
    let compose = "services:
  app: {image: a, volumes: ['/var/run/docker.sock:/var/run/docker.sock']}
  db:
    image: localhost/mine
    env_file: .env.local
    environment: {SEARCH: '${PATH:-none}'}
    volumes: ['${HOME}/data:/data:ro', '/run/docker.sock:/run/docker.sock']
    ports: [{target: 5432, published: 15432}]
    privileged: true
  strict: {image: s, environment: {A: '${UNSET_HERE:?set it}'}}
  far: {build: ../elsewhere}";
    let copy = copy(&[("compose.yml", compose), (".env.local", "SECRET=1")]);
    let settings = read(&copy, &[]);
    let grantable: Vec<&str> = settings.requests.iter().filter(|it| it.is_open()).map(|it| &*it.id).collect();
    let expected = "env:PATH env:UNSET_HERE file:.env.local image:localhost/mine port:5432:15432 service:db:mount:~/data:/data:ro docker";
    assert_eq!(grantable.join(" "), expected);
    let db = service(&settings, "db");
    assert_eq!((variables(db), db.mounts.len(), settings.services.len()), (vec!["SEARCH=none".into()], 0, 1));
    assert!(["set it", "outside the project"].iter().all(|why| settings.notes.iter().any(|note| note.contains(why))));

    let settings = read(&copy, &[&grantable[..], &["service:db:mount:/run/docker.sock:/run/docker.sock"]].concat());
    let db = service(&settings, "db");
    assert_eq!(variables(db), [format!("SEARCH={}", std::env::var("PATH").unwrap()), "SECRET=1".into()]);
    assert_eq!(db.mounts.len(), 1);
}

#[test]
fn circles_and_floods_are_refused() {
    let many: String = (0..40).map(|number| format!("  s{number}: {{image: a}}\n")).collect();
    let large = format!("  big: {{labels: '{}'}}\n", "x".repeat(100_000));
    let copies: String = (0..99).map(|number| format!("  s{number}: {{extends: big, profiles: [p]}}\n")).collect();
    for (rest, cause) in [
        ("  a: {extends: b}\n  b: {extends: a}".to_owned(), "extends itself"),
        ("include: [c.yml, c.yml]".to_owned(), "includes itself"),
        (many, "more than the limit of 32"),
        (large + &copies, "larger than the limit"),
        (format!("  big: {{environment: [LARGE]}}\n{copies}"), "larger than the limit"),
        (format!("  big: {{command: '{}'}}", "${LARGE:+}".repeat(99)), "larger than the limit"),
        (format!("  big: {{secrets: [s]}}\n{copies}secrets: {{s: {{file: $LARGE}}}}"), "larger than the limit"),
    ] {
        let variables = format!("LARGE={}", "x".repeat(if rest.contains("LARGE") { 100_000 } else { 1 }));
        let copy = copy(&[("c.yml", &format!("services:\n  app: {{image: a}}\n{rest}")), (".env", &variables)]);
        assert!(copy.composition(&[]).err().unwrap().cause.contains(cause), "{cause}");
    }
}

#[test]
fn a_copy_of_an_earlier_release_starts_no_service() {
    let copy = copy(&[("c.yml", "services: {app: {image: a}, db: {image: b}}")]);
    assert_eq!(read(&copy, &[]).services.len(), 1);
    assert_eq!(read(&Stored { has_services: false, ..copy }, &[]).services.len(), 0);
}

#[test]
fn dockers_feature_in_an_images_label_asks_for_the_engine_and_starts_no_daemon() {
    let (id, volume) =
        ("ghcr.io/devcontainers/features/docker-in-docker:2", "source=dind,target=/var/lib/docker,type=volume");
    let entry = json!({ "id": id, "privileged": true, "entrypoint": "/start-dockerd", "mounts": [volume] });
    let settings =
        Settings::read(&copy(&[("c.yml", "services: {app: {image: a}}")]), &[entry.as_object().cloned().unwrap()], &[]);
    let requests: Vec<&str> = settings.requests.iter().map(|request| &*request.id).collect();
    assert_eq!((requests, settings.entry_points.len(), settings.volumes.len()), (vec!["docker"], 0, 1));
}
