//! The variables of Hugging Face's Python client.

use std::path::PathBuf;
use std::time::Duration;

use marginalia_base::parse_boolean;
use url::Url;

/// A mirror may fetch a whole file before it sends any.
const LONGEST_SILENCE_SECONDS: u32 = 300;

pub struct Environment {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub is_offline: bool,
    pub longest_silence: Duration,
}

impl Environment {
    pub fn read() -> Self {
        let user = std::env::home_dir().unwrap_or_default();
        let path = |name: &str| {
            let given = PathBuf::from(variable(name)?);
            Some(given.strip_prefix("~").map_or_else(|_| given.clone(), |rest| user.join(rest)))
        };
        let is_set = |name: &str| variable(name).and_then(|value| parse_boolean(&value)) == Some(true);
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(token_file).ok());
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|it| it.parse().ok()).filter(|&it| it > 0);
        Environment {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned()),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            token: token
                .map(|token| token.split_whitespace().collect())
                .filter(|token: &String| !token.is_empty() && !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            is_offline: is_set("HF_HUB_OFFLINE"),
            longest_silence: Duration::from_secs(seconds.unwrap_or(LONGEST_SILENCE_SECONDS).into()),
        }
    }
}

/// The proxy for this address's scheme, unless `NO_PROXY` lists its host, a domain above that, or `*`.
pub fn proxy(url: &Url) -> Option<String> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let host = format!(".{}", url.host_str()?);
    let with_port = format!("{host}:{}", url.port_or_known_default()?);
    let covers = |entry: &str| {
        let domain = format!(".{}", entry.trim().trim_start_matches('.').to_lowercase());
        domain == ".*" || host.ends_with(&domain) || with_port.ends_with(&domain)
    };
    if either_case("no_proxy").is_some_and(|exempt| exempt.split(',').any(covers)) {
        return None;
    }
    either_case(&format!("{}_proxy", url.scheme())).or_else(|| either_case("all_proxy"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
