//! What a stack asks of a definition's sources: that it can reach them, and that no password is in the text.

use std::path::Path;

use serde_json::json;
use tidemark_core::definition::{Connection, Definition, Engine};
use tidemark_core::names::lake_name;
use tidemark_core::{Error, Result};

use crate::session::read_definition;

pub fn read_deployable(config: &Path) -> Result<Definition> {
    let definition = read_definition(config)?;
    for connection in &definition.connections {
        check_deployable(connection)
            .map_err(|error| error.at(format!("{}: source {}", config.display(), connection.source)))?;
    }
    Ok(definition)
}

pub fn check_deployable(connection: &Connection) -> Result<()> {
    if matches!(connection.engine, Engine::Sqlite(_)) {
        return Err(
            Error::invalid("a stack cannot reach a SQLite file").remedy("Load it with `tidemark run` on this machine.")
        );
    }
    if connection.password().is_some() {
        let url = connection.public_url();
        let secret = secret_name(connection);
        let command = secret_command(connection);
        return Err(Error::invalid("the URL holds a password, which would be stored in the bucket").remedy(format!(
            "Set `url: {url}` and `secret: {secret}`, and create the secret with the real password: {command}"
        )));
    }
    if connection.parameter("sslrootcert").is_some_and(|path| path != "system") {
        return Err(Error::invalid("a stack cannot read the file that sslrootcert names")
            .remedy("Remove it, and put the PEM in the secret as `sslrootcert`. The RDS roots are built in."));
    }
    if connection.bastion.as_ref().is_some_and(|bastion| bastion.key_file.is_some()) {
        return Err(Error::invalid("a stack cannot read the file that `key_file` names")
            .remedy("Remove it, and put the private key in the secret as `ssh_key`."));
    }
    Ok(())
}

/// Fails if a stack with this bucket cannot take files from where the definition says.
pub fn check_locations(definition: &Definition, bucket: &str) -> Result<()> {
    for connection in &definition.connections {
        if let Engine::Files(location) = &connection.engine {
            location.on_stack(bucket).map_err(|error| error.at(format!("source {}", connection.source)))?;
        }
    }
    for job in &definition.jobs {
        let place = job.files.as_ref().map(|(location, _)| location.on_stack(bucket));
        place.transpose().map_err(|error| error.at(format!("job {}", job.name)))?;
    }
    Ok(())
}

fn secret_name(connection: &Connection) -> String {
    connection.secret.clone().unwrap_or_else(|| format!("tidemark/{}", lake_name(&connection.source)))
}

/// Never with the real password, since this is printed.
pub fn secret_command(connection: &Connection) -> String {
    let quoted = |text: String| format!("'{}'", text.replace('\'', r"'\''"));
    let mut value = json!({"username": connection.user().unwrap_or_else(|| "USER".to_owned()), "password": "PASSWORD"});
    if connection.bastion.is_some() {
        value["ssh_key"] = json!("PRIVATE KEY");
    }
    format!(
        "aws secretsmanager create-secret --name {} --secret-string {}",
        quoted(secret_name(connection)),
        quoted(value.to_string())
    )
}
