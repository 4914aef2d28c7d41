//! Opens the database.

use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AnyPool, Executor, PgPool, SqlSafeStr};

use crate::outbox;

/// Connects, and creates the tables and 1,000 products the first time. On PostgreSQL it follows the
/// outbox from then on.
pub async fn open(url: &str) -> sqlx::Result<AnyPool> {
    sqlx::any::install_default_drivers();
    let migration = |version, name: &'static str, sql: &'static str| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    let mut migrations = vec![migration(1, "schema", include_str!("schema.sql"))];
    let mut options = AnyPoolOptions::new();
    let is_postgres = url.starts_with("postgres");
    if is_postgres {
        migrations.push(migration(2, "outbox", include_str!("outbox.sql")));
        options = options.after_connect(|connection, _| {
            Box::pin(async { connection.execute("set application_name = 'shop'").await.map(drop) })
        });
    }
    let db = options.connect(url).await?;
    Migrator::with_migrations(migrations).run(&db).await?;
    if is_postgres {
        tokio::spawn(outbox::follow(PgPool::connect_lazy(url)?));
    }
    Ok(db)
}
