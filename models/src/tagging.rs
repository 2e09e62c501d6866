//! Running a classifier over many sentences: on the workers if there are any, and else here.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use itertools::Itertools;
use marginalia_base::{Code, Control, Progress, Result};
use marginalia_database::model::Context;
use marginalia_neural::{Classifier, Classifiers};
use marginalia_workers::{Job, Jobs, Reply, Team};

/// Work is dealt out in parcels of this many sentences, which keep many cores busy. One alone stays here.
const PARCEL_SENTENCES: usize = 256;

type Sentence = Vec<String>;

#[derive(BorshSerialize, BorshDeserialize)]
struct Tag {
    pretrained: String,
    /// A sentence and its probabilities on the server. A worker whose files or arithmetic give others must not tag.
    proof: (Sentence, Vec<f32>),
    /// With their numbers.
    parcels: Vec<(usize, Vec<Sentence>)>,
}

impl Job for Tag {
    const TASK: &str = "tagging";
    type Reply = (usize, Vec<f32>);
}

/// As [`Classifier::classify`]. `pretrained` is the classifier's name.
pub fn classify(
    pretrained: &str,
    classifier: &Classifier,
    sentences: &[&[&str]],
    context: &Context,
) -> Result<Vec<f32>> {
    let (control, parcels) = (context.control(), sentences.chunks(PARCEL_SENTENCES).collect_vec());
    let mut tagged: Vec<Option<Vec<f32>>> = vec![None; parcels.len()];
    let owned = |sentence: &&[&str]| sentence.iter().map(ToString::to_string).collect_vec();
    let delegate = |team: &Team| {
        let proof = (owned(&sentences[0]), classifier.classify(&sentences[..1], &Control::default())?);
        let (open, members) = (tagged.iter().positions(Option::is_none).collect_vec(), team.members().len());
        let job = |place: usize| {
            let own = open.iter().skip(place).step_by(members);
            let parcels = own.map(|&number| (number, parcels[number].iter().map(owned).collect())).collect_vec();
            Ok((!parcels.is_empty()).then(|| Tag { pretrained: pretrained.to_owned(), proof: proof.clone(), parcels }))
        };
        team.run(job, |_, (number, probabilities)| {
            tagged[number] = Some(probabilities);
            Ok(())
        })
    };
    if parcels.len() > 1 && context.workers().attempt(control, delegate)?.is_some() {
        return Ok(tagged.into_iter().flatten().flatten().collect());
    }
    classifier.classify(sentences, control)
}

pub fn serve(classifiers: Arc<Classifiers>, jobs: &mut Jobs) {
    jobs.add(move |job: Tag, control, reply| job.run(&classifiers, control, reply));
}

impl Tag {
    fn run(&self, classifiers: &Classifiers, control: &Control, reply: &mut Reply<Self>) -> Result<()> {
        let unusable = |cause| Code::IO_ERROR.error(format!("its pretrained model \"{}\" {cause}", self.pretrained));
        let classifier = classifiers.classifier(&self.pretrained, control).map_err(|_| unusable("does not load"))?;
        let classify = |sentences: &[Sentence]| {
            let words = sentences.iter().map(|words| words.iter().map(String::as_str).collect_vec()).collect_vec();
            classifier.classify(&words.iter().map(Vec::as_slice).collect_vec(), &Control::default())
        };
        let (sentence, expected) = &self.proof;
        if classify(std::slice::from_ref(sentence))? != *expected {
            return Err(unusable("gives other probabilities than the server's"));
        }
        for (done, (number, sentences)) in (0..).zip(&self.parcels) {
            control.progress(Progress { task: Tag::TASK, done, total: self.parcels.len() as u64 });
            reply((*number, classify(sentences)?))?;
        }
        Ok(())
    }
}
