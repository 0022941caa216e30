mod browser;
pub mod http;
