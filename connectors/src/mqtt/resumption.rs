//! Lets a new MQTT 5 client take up the session that the broker has kept.
//!
//! Without a stored session of its own, the library either refuses the broker's or will not subscribe in it. A source
//! acknowledges only what is on disk and sends no messages, so its own half of the session is always empty.

use futures_util::future::BoxFuture;
use rumqttc5::{MqttOptions, PersistedAckMode, PersistedSession, SessionStore, SessionStoreError, SessionStoreKey};

type Later<'a, T> = BoxFuture<'a, Result<T, SessionStoreError>>;

#[derive(Debug)]
struct Empty(PersistedSession);

impl SessionStore for Empty {
    fn load<'a>(&'a self, _: &'a SessionStoreKey) -> Later<'a, Option<PersistedSession>> {
        Box::pin(async { Ok(Some(self.0.clone())) })
    }

    fn save<'a>(&'a self, _: &'a SessionStoreKey, _: &'a PersistedSession) -> Later<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn clear<'a>(&'a self, _: &'a SessionStoreKey) -> Later<'a, ()> {
        Box::pin(async { Ok(()) })
    }
}

/// The other options must have been set.
pub(super) fn allow(options: &mut MqttOptions) {
    options.set_session_store(Empty(PersistedSession {
        format_version: 1,
        client_id: options.client_id(),
        clean_start: false,
        session_expiry_interval: options.session_expiry_interval(),
        outgoing_inflight_upper_limit: options.get_outgoing_inflight_upper_limit(),
        ack_mode: PersistedAckMode::Manual,
        last_pkid: 0,
        last_puback: 0,
        replay: Vec::new(),
        incoming_qos2: Vec::new(),
    }));
}
