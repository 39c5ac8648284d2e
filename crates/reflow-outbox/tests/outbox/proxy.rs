//! A proxy to the tests' Postgres, whose connections can stop answering and stay open.

use std::sync::{Arc, Mutex};

use sqlx::postgres::PgConnectOptions;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::support::{Db, eventually};

#[derive(Default)]
struct Faults {
    cue: Option<&'static str>,
    opened: usize,
    /// The connections before this one are silent.
    silent_below: usize,
}

pub struct Proxy {
    pub url: String,
    faults: Arc<Mutex<Faults>>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn to(db: &Db) -> Self {
        let server: PgConnectOptions = db.url.parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        // A statement that a connection has cached is sent without its text, and so would never show a cue.
        let port = listener.local_addr().unwrap().port();
        let url = format!("{}&port={port}&sslmode=disable&statement-cache-capacity=0", db.url);
        let (faults, mut task) = (Arc::<Mutex<Faults>>::default(), JoinSet::new());
        let shared = faults.clone();
        task.spawn(async move {
            let mut relays = JoinSet::new();
            loop {
                let (client, _) = listener.accept().await.unwrap();
                let server = TcpStream::connect((server.get_host(), server.get_port())).await.unwrap();
                relays.spawn(relay(client, server, shared.clone()));
            }
        });
        Self { url, faults, _task: task }
    }

    /// The next connection that carries this text, either way, gets no reply from then on.
    pub fn swallow_from(&self, cue: &'static str) {
        self.faults.lock().unwrap().cue = Some(cue);
    }

    pub async fn swallowed(&self) {
        eventually(async || self.faults.lock().unwrap().cue.is_none()).await;
    }

    pub fn silence_open_connections(&self) {
        let mut faults = self.faults.lock().unwrap();
        faults.silent_below = faults.opened;
    }

    pub fn silence_for_good(&self) {
        self.faults.lock().unwrap().silent_below = usize::MAX;
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream, faults: Arc<Mutex<Faults>>) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let number = {
        let mut faults = faults.lock().unwrap();
        faults.opened += 1;
        faults.opened - 1
    };
    let (mut bytes, mut replies, mut silent) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    loop {
        let (chunk, is_reply) = tokio::select! {
            length = client.read(&mut bytes) => (&bytes[..length?], false),
            length = server.read(&mut replies), if !silent => (&replies[..length?], true),
        };
        if chunk.is_empty() {
            return Ok(());
        }
        {
            let mut faults = faults.lock().unwrap();
            silent = silent
                || number < faults.silent_below
                || faults.cue.take_if(|cue| String::from_utf8_lossy(chunk).contains(*cue)).is_some();
        }
        match is_reply {
            false => server.write_all(chunk).await?,
            true if !silent => client.write_all(chunk).await?,
            true => {}
        }
    }
}
