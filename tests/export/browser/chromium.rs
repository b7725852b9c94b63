//! Drives Chromium through its DevTools protocol, on a pipe. Keys and clicks are real input events.

use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// Chromium reads commands from descriptor 3, and replies on 4. It ends when they are closed.
const SCRIPT: &str = r#"profile=$(mktemp -d) || exit
chromium --user-data-dir="$profile" "$@" 3<&0 4>&1 </dev/null >/dev/null
rm -rf "$profile""#;

const FLAGS: &[&str] = &[
    "--headless",
    "--no-startup-window",
    "--kiosk",
    "--disable-extensions",
    "--disable-features=BackForwardCache,SpareRendererForSitePerProcess",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-smooth-scrolling",
    "--no-first-run",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

pub struct Chromium {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    /// The query in the address of the page in the tab.
    query: String,
}

impl Chromium {
    /// Starting it costs more than most tests do, so they take turns with one.
    pub fn shared() -> MutexGuard<'static, Self> {
        static SHARED: LazyLock<Mutex<Chromium>> = LazyLock::new(|| Mutex::new(Chromium::start()));
        let mut browser = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        browser.resize(1400, 1000);
        browser
    }

    fn start() -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", SCRIPT, "sh"]).args(FLAGS);
        if nix::unistd::geteuid().is_root() {
            command.arg("--no-sandbox");
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, replies, session: None, last_id: 0, query: String::new() };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let target = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", target)["sessionId"].take());
        browser.call("Page.enable", json!({}));
        browser.call("Runtime.enable", json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    /// Loads a file anew, and waits until its script has drawn it.
    pub fn open(&mut self, file: &Path, fragment: &str) {
        // With a query of its own, it is never just a move within the last page.
        let query = self.last_id.to_string();
        let url = format!("file://{}?{query}{fragment}", file.display());
        self.call("Page.navigate", json!({"url": url}));
        while self.query != query {
            self.receive();
        }
        self.evaluate(
            "new Promise(function check(done) {
                const isDrawn = document.readyState === 'complete' && !document.querySelector('#loading');
                isDrawn ? done() : setTimeout(check, 10, done);
            })",
        );
    }

    /// The value of a script's last statement.
    #[track_caller]
    pub fn evaluate(&mut self, script: &str) -> Value {
        let expression = format!("{{ {script} }}");
        let request =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut reply = self.call("Runtime.evaluate", request);
        assert!(reply["exceptionDetails"].is_null(), "{script}: {reply}");
        reply["result"]["value"].take()
    }

    /// Presses keys, each a character or a name such as `Enter` or `Shift+Tab`.
    pub fn press(&mut self, keys: &[&str]) {
        for key in keys {
            let (modifiers, key) = key.strip_prefix("Shift+").map_or((0, *key), |key| (8, key));
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                "Escape" => (27, ""),
                " " => (32, " "),
                "End" => (35, ""),
                "Home" => (36, ""),
                "ArrowLeft" => (37, ""),
                "ArrowUp" => (38, ""),
                "ArrowRight" => (39, ""),
                "ArrowDown" => (40, ""),
                character => (0, character),
            };
            let mut event = json!({
                "type": "keyDown", "key": key, "windowsVirtualKeyCode": code, "text": text,
                "modifiers": modifiers,
            });
            self.call("Input.dispatchKeyEvent", event.clone());
            event["type"] = "keyUp".into();
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Types over what the focused field holds. Each key costs a frame, so only the last is pressed.
    pub fn type_text(&mut self, text: &str) {
        self.evaluate("document.activeElement.select()");
        let (start, last) = text.split_at(text.len() - 1);
        self.call("Input.insertText", json!({"text": start}));
        self.press(&[last]);
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let mut event = self.evaluate(&format!(
            "document.querySelector({selector:?}).scrollIntoView({{ block: 'nearest' }});
            const box = document.querySelector({selector:?}).getBoundingClientRect();
            ({{ x: box.x + box.width / 2, y: box.y + box.height / 2, button: 'left', clickCount: 1 }})"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            event["type"] = kind.into();
            self.call("Input.dispatchMouseEvent", event.clone());
        }
    }

    /// Of the elements that aren't hidden.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let script = format!(
            "[...document.querySelectorAll({selector:?})]
                .filter((found) => !found.closest('[hidden]')).map((found) => found.textContent)"
        );
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// The cells under a heading, in the rows that a table has drawn.
    #[track_caller]
    pub fn column(&mut self, table: &str, heading: &str) -> Vec<String> {
        let headings = self.texts(&format!("#{table} .head > *"));
        let index = headings.iter().position(|text| text == heading).expect("the column is shown");
        self.texts(&format!("#{table} .body .row > :nth-child({})", index + 1))
    }

    /// The id of the element with the focus, or else its text.
    pub fn focus(&mut self) -> Value {
        self.evaluate(
            "document.activeElement.id || document.activeElement.textContent.slice(0, 40)",
        )
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        let commands = self.child.stdin.as_mut().unwrap();
        commands.write_all(format!("{request}\0").as_bytes()).expect("chromium is installed");
        loop {
            let mut message = self.receive();
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{request}: {message}");
                return message["result"].take();
            }
        }
    }

    /// Any error in a page's script fails the test.
    fn receive(&mut self) -> Value {
        let mut bytes = Vec::new();
        self.replies.read_until(0, &mut bytes).unwrap();
        assert_eq!(bytes.pop(), Some(0), "chromium is not installed, or has ended");
        let message: Value = serde_json::from_slice(&bytes).unwrap();
        assert_ne!(message["method"], "Runtime.exceptionThrown", "{message}");
        if message["method"] == "Page.frameNavigated" {
            let url = message["params"]["frame"]["url"].as_str().unwrap();
            self.query = url.rsplit('?').next().unwrap().into();
        }
        message
    }
}
