//! Each service's figures, for Prometheus.

use std::sync::atomic::Ordering;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::ServiceManager;
use crate::plan::Phase;

type Label = (&'static str, String);

/// The time until each service's replies begin.
pub(crate) struct Latencies(Family<[Label; 1], Histogram, fn() -> Histogram>);

fn label(service: &str) -> Label {
    ("service", service.into())
}

impl Default for Latencies {
    fn default() -> Self {
        // From a millisecond to the time of a slow wake.
        Self(Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 3.0, 13))))
    }
}

impl Latencies {
    pub fn of(&self, service: &str) -> Histogram {
        self.0.get_or_create(&[label(service)]).clone()
    }

    pub fn forget(&self, service: &str) {
        self.0.remove(&[label(service)]);
    }
}

impl ServiceManager {
    pub async fn register_metrics(&self, all: &mut Registry) {
        let requests = Family::<[Label; 2], Counter>::default();
        let [wakes, held] = [(); 2].map(|()| Family::<[Label; 1], Counter>::default());
        let [holding, in_flight, ready] = [(); 3].map(|()| Family::<[Label; 1], Gauge>::default());
        for (name, service) in &*self.services.lock().await {
            let traffic = &service.pool.traffic;
            for (class, count) in (1..).zip(&traffic.answered) {
                let labels = [label(name), ("status", format!("{class}xx"))];
                requests.get_or_create(&labels).inc_by(count.load(Ordering::Relaxed));
            }
            wakes.get_or_create(&[label(name)]).inc_by(service.wakes);
            held.get_or_create(&[label(name)]).inc_by(traffic.held.load(Ordering::Relaxed));
            let load = service.pool.load();
            let serving = service.replicas.iter().filter(|it| it.is_wanted() && it.seen.phase == Phase::Ready).count();
            for (family, count) in [(&holding, load.held), (&in_flight, load.in_flight), (&ready, serving)] {
                family.get_or_create(&[label(name)]).set(count.try_into().unwrap_or(i64::MAX));
            }
        }
        let all = all.sub_registry_with_prefix("service");
        all.register("requests", "Requests that were answered, by the class of their status", requests);
        all.register("latency_seconds", "Time until a reply began, with any wait", self.context.latencies.0.clone());
        all.register("wakes", "Times that a request woke the service", wakes);
        all.register("held_requests", "Requests that had to wait for a replica", held);
        all.register("requests_held_now", "Requests that wait for a replica", holding);
        all.register("requests_in_flight", "Requests that replicas are answering", in_flight);
        all.register("replicas_ready", "Replicas that take requests", ready);
    }
}
