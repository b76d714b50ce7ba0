//! What pruning does first when the node's disk is so full that nothing can be recorded.

use berth_cache::Keep;
use berth_engine::Engine;
use berth_job::Diagnostic;

use super::{ArtifactStore, Evicted, EvictionGoal};

impl ArtifactStore {
    /// Makes room for the database: from the reserve, or else by evicting, which needs none. Gives what it evicted.
    pub(crate) async fn make_room_to_record(&self, engine: &Engine) -> Result<Evicted, Diagnostic> {
        if self.store.home().draw_on_reserve() {
            return Ok(Evicted::default());
        }
        let goal = EvictionGoal::everything(false);
        let keep = Keep::default();
        // Resources go first, since an engine on the same disk may need room to remove an image.
        let resources = self.evict(None, &goal, &keep).await?;
        Ok(resources.and(self.evict(Some(engine), &goal, &keep).await?))
    }
}
