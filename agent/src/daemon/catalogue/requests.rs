//! Metrics of the requests that a group serves and makes.

use pagestall_model::{Figure, Histogram, seconds};

use super::family::{Family, Value, counter, histogram};
use crate::daemon::series::Detail;
use crate::daemon::totals::GroupView;

type Of = GroupView;

/// The least bound of a bucket, in seconds.
const LEAST: f64 = 1e-4;

pub const REQUESTS: &[Family<Of>] = &[
    histogram::<Of>(
        "pagestall_request_duration_seconds",
        "The time from a request's arrival to its reply, for groups that serve any. The rate of its sum is the mean number in flight.",
        |group, out| out.only(latency(&group.usage.served)),
    )
    .needs(Figure::Requests)
    .once_used()
    .from(Detail::Main),
    counter::<Of>(
        "pagestall_dependency_requests_total",
        "Requests that the group made of others, and got a reply to.",
        |group, out| out.only(group.usage.asked.count()),
    )
    .needs(Figure::Requests)
    .once_used()
    .from(Detail::Main),
    counter::<Of>(
        "pagestall_dependency_seconds_total",
        "The time that those requests took.",
        |group, out| out.only(seconds(group.usage.asked.sum_ns)),
    )
    .needs(Figure::Requests)
    .once_used()
    .from(Detail::Main),
];

fn latency(histogram: &Histogram) -> Value {
    Value::buckets(histogram, |_, bound| bound >= LEAST)
}
