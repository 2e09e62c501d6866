//! `marginalia demo`: a sample corpus, a model of its names, live views and a simulated classifier, in memory.
//!
//! The corpus is invented, and its labels were written by a language model. In `labelled.txt` a line is a sentence, an
//! empty line ends a document, and a name is written `Miriam_Okafor/PER`. `unlabelled.txt` is plain prose.

use marginalia_base::{Control, Format, Result};
use marginalia_database::{Database, Load, Options, Role};

use crate::serve::{ServeOptions, serve};

const TABLE: &str =
    "CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT, truth TEXT,
                                         label TEXT UNCERTAIN ('O', 'PER', 'ORG', 'LOC', 'MISC'))";
const FIRST_QUERY: &str = "SELECT string, probability FROM token WHERE label = 'PER' AND doc_id = 0";
const ESTIMATE: &str = "SELECT estimate(count(*)) AS angry FROM tweet WHERE mood = 'angry'";

pub fn run(options: &ServeOptions) -> Result<()> {
    serve(open, options, |addresses| {
        let (url, postgres_url) = (addresses.url(), addresses.postgres_url());
        println!(
            "Marginalia is serving a small corpus of invented, model-labelled news. Nothing is kept when it stops.

Open the console:

  {url}

Or ask who is mentioned in the first story:

  psql {postgres_url} -c \"{FIRST_QUERY}\"
  curl {url}/sql -d \"{FIRST_QUERY}\"

Or count the angry ones among 5,000 simulated tweets, before and after 300 are labelled:

  curl {url}/sql -d \"{ESTIMATE}\"
  curl {url}/sql -d \"CALIBRATE tweet SET mood = truth WHERE id IN (SELECT id FROM audit('tweet', 300))\"
  curl {url}/sql -d \"{ESTIMATE}\"

The live views are people, people_count, balanced_documents and near_washington:

  curl {url}/views/people_count
"
        );
    })
}

fn open(options: Options) -> Result<Database> {
    let database = Database::in_memory_with(options);
    let (mut session, control) = (database.session(Role::Owner), Control::default());
    session.execute_script(TABLE, &[], &control)?;
    // The documents with real doubt come first, since they are the ones to look at.
    for document in include_str!("unlabelled.txt").split("\n\n") {
        session.load(&Load::new("token", Format::Text), document.as_bytes(), &control)?;
    }
    session.load(&Load::new("token", Format::Conll), conll(include_str!("labelled.txt")).as_bytes(), &control)?;
    for script in [include_str!("model.sql"), include_str!("views.sql"), include_str!("tweets.sql")] {
        session.execute_script(script, &[], &control)?;
    }
    Ok(database)
}

fn conll(labelled: &str) -> String {
    let mut conll = String::new();
    for line in labelled.lines() {
        for name in line.split_whitespace() {
            let (words, label) = name.split_once('/').unwrap_or((name, "O"));
            conll.extend(words.split('_').map(|word| format!("{word}\t{label}\n")));
        }
        conll.push_str(if line.is_empty() { "-DOCSTART-\n" } else { "\n" });
    }
    conll
}
