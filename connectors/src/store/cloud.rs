//! The clients of S3 and Azure. Each gets its keys outright, so that it never asks an instance metadata service.

use std::sync::Arc;
use std::time::Duration;

use flow::Error;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::azure::{AzureAccessKey, AzureCredential, MicrosoftAzureBuilder};
use object_store::{ClientOptions, ObjectStore, Result, RetryConfig, RetryError, StaticCredentialProvider};

use super::{Azure, S3};

fn options(endpoint: Option<&str>) -> ClientOptions {
    let _ = crate::cryptography().install_default();
    let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    ClientOptions::new().with_allow_http(is_plain).with_timeout_disabled().with_read_timeout(Duration::from_secs(120))
}

/// The stage itself tries again, and tells the user.
fn once() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

pub(super) fn s3(bucket: &str, keys: &S3) -> Result<Arc<dyn ObjectStore>> {
    let S3 { access_key_id, secret_access_key, session_token, region, endpoint } = keys.clone();
    let credential = AwsCredential { key_id: access_key_id, secret_key: secret_access_key, token: session_token };
    let builder = AmazonS3Builder::new()
        .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
        .with_client_options(options(endpoint.as_deref()))
        .with_retry(once())
        .with_bucket_name(bucket);
    let builder = region.into_iter().fold(builder, AmazonS3Builder::with_region);
    Ok(Arc::new(endpoint.into_iter().fold(builder, AmazonS3Builder::with_endpoint).build()?))
}

pub(super) fn azure(container: &str, keys: &Azure) -> Result<Arc<dyn ObjectStore>> {
    let unread = |_| object_store::Error::Generic { store: "Azure", source: "`access_key` is not Base64".into() };
    let credential = AzureCredential::AccessKey(AzureAccessKey::try_new(&keys.access_key).map_err(unread)?);
    let builder = MicrosoftAzureBuilder::new()
        .with_credentials(Arc::new(StaticCredentialProvider::new(credential)))
        .with_client_options(options(keys.endpoint.as_deref()))
        .with_retry(once())
        .with_account(&keys.account)
        .with_container_name(container);
    Ok(Arc::new(keys.endpoint.clone().into_iter().fold(builder, MicrosoftAzureBuilder::with_endpoint).build()?))
}

/// What went wrong with a request. An answer's text may repeat a key, so only its code is shown.
pub(super) fn trouble(url: &str, error: &object_store::Error) -> Option<Error> {
    let causes = || std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let request = causes().find_map(|cause| cause.downcast_ref::<RetryError>());
    let Some(status) = request.and_then(RetryError::status) else {
        let cause = causes().last()?.to_string();
        let is_passing =
            causes().any(|cause| cause.is::<object_store::client::HttpError>()) && !cause.contains("certificate");
        let hint =
            if cause.contains("corrupt message") { "; if it has no TLS, start `endpoint` with http://" } else { "" };
        return is_passing.then(|| Error::unavailable(format!("cannot reach {url}: {cause}{hint}")));
    };
    let code = request?.body().and_then(|body| body.split_once("<Code>")?.1.split('<').next());
    let answer = format!(
        "{url} answers {status}{}",
        code.map_or(String::new(), |code| format!(" ({})", flow::excerpt(code, 60)))
    );
    Some(match status.as_u16() {
        408 | 429 | 500.. => Error::Unavailable(answer),
        401 | 403 => Error::Refused(format!("{answer}; check the credentials and what they permit")),
        404 => Error::Refused(format!("{answer}; check that the bucket or container exists")),
        _ => Error::Failed(answer),
    })
}
