//! The slow side of the cache: the model proposes, the word check agrees, and nobody waits long for either.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::BoxError;
use crate::digest::{Digest, Digester};
use crate::embed::Workers;
use crate::index::{Entry, Index, Place};
use crate::words::Wording;

/// A longer text is past any small model's window, so it is not even read.
const LONGEST_TEXT: usize = 2_048;

/// How many answers may be waiting to enter the index.
const BACKLOG: usize = 256;

/// After a failure, how long requests do without the model and the index.
const REST: Duration = Duration::from_secs(1);

pub(crate) struct Question {
    scope: Digest,
    id: Digest,
    text: Box<str>,
    /// Once the model has been asked: the vector, if it could read the text.
    vector: Option<Option<Vec<f32>>>,
}

impl Question {
    pub(crate) fn new(scope: Digest, text: &str) -> Self {
        let id = Digester::default().part(scope).part(text).finish();
        Self { scope, id, text: text.into(), vector: None }
    }

    #[cfg(any(feature = "actix", feature = "tower"))]
    pub(crate) fn move_to(&mut self, scope: Digest) {
        *self = Self { vector: self.vector.take(), ..Self::new(scope, &self.text) };
    }

    pub(crate) fn id(&self) -> Digest {
        self.id
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }
}

pub(crate) struct Search {
    workers: Arc<Workers>,
    index: Box<dyn Index>,
    threshold: f32,
    checks_words: bool,
    deadline: Duration,
    backlog: Arc<Semaphore>,
    /// Set from a failure until the next success.
    resting_until: Mutex<Option<Instant>>,
}

impl Search {
    pub(crate) fn new(
        workers: Arc<Workers>,
        index: Box<dyn Index>,
        threshold: f32,
        checks_words: bool,
        deadline: Duration,
    ) -> Self {
        let (backlog, resting_until) = (Arc::new(Semaphore::new(BACKLOG)), Mutex::default());
        Self { workers, index, threshold, checks_words, deadline, backlog, resting_until }
    }

    pub(crate) async fn ready(&self) -> Result<(), BoxError> {
        self.workers.dimensions().await?;
        self.index.prepare().await
    }

    pub(crate) async fn find(&self, question: &mut Question, now: Duration) -> Option<Arc<Entry>> {
        self.in_time(self.try_find(question, now)).await?
    }

    /// Enters an answer in the index. Past the deadline, that goes on in the background.
    pub(crate) async fn file(
        self: &Arc<Self>,
        question: Question,
        entry: Arc<Entry>,
        now: Duration,
    ) {
        let Ok(place) = self.backlog.clone().try_acquire_owned() else { return };
        let search = self.clone();
        let filed = tokio::spawn(async move {
            let _place = place;
            search.try_file(question, entry, now).await
        });
        if self.in_time(async { filed.await? }).await.is_some()
            && self.resting_until.lock().take().is_some()
        {
            tracing::info!("semantic_cache.recovered");
        }
    }

    async fn try_find(
        &self,
        question: &mut Question,
        now: Duration,
    ) -> Result<Option<Arc<Entry>>, BoxError> {
        if let Some(entry) = self.index.get(question.id, now).await? {
            return Ok(Some(entry));
        }
        let group = self.group(question).filter(|(group, _)| self.index.may_hold(group));
        let Some((group, wording)) = group else { return Ok(None) };
        let Some(vector) = self.vector(question).await? else { return Ok(None) };
        let proposed = self.index.nearest(Place { group, vector }, self.threshold, now).await?;
        let agrees = |entry: &Arc<Entry>| {
            wording
                .as_ref()
                .is_none_or(|wording| wording.agrees_with(&Wording::new(entry.text.trim())))
        };
        Ok(proposed.into_iter().find(agrees))
    }

    async fn try_file(
        &self,
        mut question: Question,
        entry: Arc<Entry>,
        now: Duration,
    ) -> Result<(), BoxError> {
        let id = question.id;
        let place = match self.group(&question) {
            Some((group, _)) => {
                self.vector(&mut question).await?.map(|vector| Place { group, vector })
            }
            None => None,
        };
        self.index.put(id, &entry, place, now).await
    }

    /// The questions that this one could match, unless it matches only exactly.
    fn group(&self, Question { scope, text, .. }: &Question) -> Option<(Digest, Option<Wording>)> {
        // Lines and tabs are the layout of code or data, which neither the model nor the check sees.
        if text.len() > LONGEST_TEXT || text.trim().contains(char::is_control) {
            return None;
        }
        let wording = self.checks_words.then(|| Wording::new(text.trim()));
        let group = Digester::default().part(scope).part(self.workers.name());
        Some((group.list(wording.iter().flat_map(Wording::signature)).finish(), wording))
    }

    async fn vector<'q>(&self, question: &'q mut Question) -> Result<Option<&'q [f32]>, BoxError> {
        if question.vector.is_none() {
            question.vector = Some(self.workers.embed(&question.text).await?);
        }
        Ok(question.vector.as_ref().and_then(Option::as_deref))
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, BoxError>>) -> Option<T> {
        if self.resting_until.lock().is_some_and(|until| Instant::now() < until) {
            return None;
        }
        let error = match timeout(self.deadline, work).await {
            Ok(Ok(done)) => return Some(done),
            Ok(Err(error)) => error,
            Err(_) => format!("the model or the index took over {:?}", self.deadline).into(),
        };
        if self.resting_until.lock().replace(Instant::now() + REST).is_none() {
            tracing::warn!(%error, "semantic_cache.unavailable");
        }
        None
    }
}
