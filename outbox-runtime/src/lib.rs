//! The relay and the consumer.
