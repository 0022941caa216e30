//! Headless Chromium, driven through WebDriver.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use outbox_tests::{Process, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::curl;

/// A name that leads to 127.0.0.1, as one does after DNS rebinding. No other name resolves.
pub const OTHER_SITE: &str = "other.test";

pub struct Browser {
    driver: Process,
    session: String,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("TMPDIR", profile.path())
            .process_group(0);
        let mut driver = Process::spawn(&mut command);
        let line = driver.wait_for_line("started successfully on port").await;
        let port = line.trim_end_matches('.').rsplit(' ').next().unwrap();

        let names = format!(
            "--host-resolver-rules=MAP {OTHER_SITE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        );
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--hide-scrollbars",
            &names,
        ];
        // Chromium does not start as root with its sandbox.
        if profile.path().metadata().unwrap().uid() == 0 {
            flags.push("--no-sandbox");
        }
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            driver,
            _profile: profile,
        };
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let session = browser
            .post("", json!({"capabilities": {"alwaysMatch": wanted}}))
            .await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.resize(1200, 800).await;
        browser
    }

    async fn try_post(&self, path: &str, body: Value) -> Result<Value, String> {
        let arguments = [
            "-H",
            "Content-Type: application/json",
            "--data-raw",
            &body.to_string(),
        ];
        let answer = curl(&format!("{}{path}", self.session), &arguments).await;
        match answer.status {
            200 => Ok(answer.json()["value"].take()),
            _ => Err(answer.body),
        }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let answer = self.try_post(path, body).await;
        answer.unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
        .await
    }

    async fn resize(&self, width: u64, height: u64) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size)
            .await;
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.post("/execute/sync", script).await
    }

    /// Waits until the element shows the text, and gives all that it shows.
    pub async fn wait_for(&self, selector: &str, text: &str) -> String {
        let script = "return document.querySelector(arguments[0])?.innerText";
        let mut shown = String::new();
        eventually(&format!("{selector} shows {text:?}"), async || {
            let found = self
                .try_post(
                    "/execute/sync",
                    json!({"script": script, "args": [selector]}),
                )
                .await;
            shown = found
                .unwrap_or_default()
                .as_str()
                .unwrap_or_default()
                .to_owned();
            shown.contains(text)
        })
        .await;
        shown
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text})).await;
    }

    /// Moves the mouse to the middle of the element.
    pub async fn point_at(&self, selector: &str) {
        let middle = format!(
            "(r => ({{type: 'mouseMoved', x: r.x + r.width / 2, y: r.y + r.height / 2}}))\
             (document.querySelector({selector:?}).getBoundingClientRect())"
        );
        self.devtools("Input.dispatchMouseEvent", self.evaluate(&middle).await)
            .await;
    }

    pub async fn count(&self, selector: &str) -> u64 {
        let all = format!("document.querySelectorAll({selector:?}).length");
        self.evaluate(&all).await.as_u64().unwrap()
    }

    /// Follows the link, or presses the button, that says this. It returns once the next page is there.
    pub async fn press(&self, within: &str, words: &str) {
        let mark = format!(
            "(window.isOld = true, [...document.querySelectorAll({:?})].find(it => it.innerText.trim() == {words:?})?.setAttribute('data-pressed', ''))",
            format!("{within} :is(a, button)")
        );
        eventually(&format!("{within} has {words:?}"), async || {
            self.evaluate(&mark).await;
            let query = json!({"using": "css selector", "value": "[data-pressed]"});
            self.try_act(query, "click", json!({})).await
        })
        .await;
        let script = json!({"script": "return !window.isOld && document.readyState == 'complete'", "args": []});
        eventually("the next page is there", async || {
            self.try_post("/execute/sync", script.clone()).await == Ok(json!(true))
        })
        .await;
    }

    pub async fn search(&self, text: &str) {
        self.act("#search input", "clear", json!({})).await;
        self.type_into("#search input", text).await;
        self.press("#search", "Search").await;
    }

    /// The page may replace an element between finding it and acting on it.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(&format!("{selector} takes a {action}"), async || {
            let query = json!({"using": "css selector", "value": selector});
            self.try_act(query, action, body.clone()).await
        })
        .await;
    }

    async fn try_act(&self, query: Value, action: &str, body: Value) -> bool {
        let Ok(found) = self.try_post("/element", query).await else {
            return false;
        };
        let id = found.as_object().unwrap().values().next().unwrap();
        let path = format!("/element/{}/{action}", id.as_str().unwrap());
        self.try_post(&path, body).await.is_ok()
    }

    /// Script errors, failed loads and refusals by the content security policy since the last call.
    pub async fn complaints(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await
    }

    /// Checks that the page fits a desktop and a phone, where its controls must be 44 px, and saves a picture of each if
    /// `OUTBOX_TEST_SCREENSHOTS` names a folder.
    pub async fn check_layout(&self, name: &str) {
        for (shape, width) in [("narrow", 375), ("wide", 1200)] {
            self.resize(width, 400).await;
            let needed = self.evaluate("document.documentElement.scrollWidth").await;
            assert_eq!(needed, width, "the {shape} page scrolls sideways");
            if shape == "narrow" {
                let small = "[...document.querySelectorAll('a, button, select, input:not([type=hidden])')]\
                    .filter(it => (r => Math.min(r.width, r.height) < 43.9)(it.getBoundingClientRect())).map(it => it.outerHTML)";
                assert_eq!(
                    self.evaluate(small).await,
                    json!([]),
                    "too small to tap on {name}"
                );
            }
            let height = self.evaluate("document.documentElement.scrollHeight").await;
            self.resize(width, height.as_u64().unwrap()).await;
            if let Ok(folder) = std::env::var("OUTBOX_TEST_SCREENSHOTS") {
                let picture = self.devtools("Page.captureScreenshot", json!({})).await;
                let png = BASE64_STANDARD
                    .decode(picture["data"].as_str().unwrap())
                    .unwrap();
                std::fs::write(format!("{folder}/{name}-{shape}.png"), png).unwrap();
            }
        }
    }
}

impl Drop for Browser {
    /// Chromium's processes are in the driver's process group.
    fn drop(&mut self) {
        let group = format!("-{}", self.driver.id());
        let _ = Command::new("kill")
            .args(["-s", "KILL", "--", &group])
            .status();
    }
}
