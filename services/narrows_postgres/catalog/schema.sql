-- As much of PostgreSQL's catalog as psql, Grafana and the drivers read.
-- A client gets UINTEGER as oid, and an ENUM as "char".

-- The worker fills these.
CREATE TABLE known_types (
    oid UINTEGER, name TEXT, shown TEXT, size SMALLINT, element UINTEGER, array_oid UINTEGER
);
CREATE TABLE duckdb_to_oid (duckdb TEXT, oid UINTEGER);
CREATE TABLE known_relations (nspname TEXT, relname TEXT, names TEXT[], types TEXT[]);
CREATE TABLE known_session (usename TEXT, datname TEXT, pid INTEGER);
CREATE TABLE pg_settings (name TEXT, setting TEXT);

CREATE VIEW pg_namespace AS
SELECT oid::UINTEGER AS oid, nspname, 10::UINTEGER AS nspowner, NULL::TEXT[] AS nspacl
FROM (VALUES (11, 'pg_catalog'), (12, 'information_schema'), (13, 'system'), (2200, 'public'))
    AS t(oid, nspname);

-- An oid comes from the name, so that it holds from one query to the next.
CREATE VIEW numbered_relations AS
SELECT (16384 + hash(nspname, relname) % 4000000000)::UINTEGER AS oid, n.oid AS relnamespace, r.*
FROM known_relations r JOIN pg_namespace n USING (nspname);

CREATE VIEW pg_class AS
SELECT oid, relname, relnamespace, 'r' AS relkind, len(names)::SMALLINT AS relnatts,
    10::UINTEGER AS relowner, 0::UINTEGER AS relam, 0::UINTEGER AS reltype, 0::UINTEGER AS reloftype,
    0::UINTEGER AS reltablespace, 0::UINTEGER AS reltoastrelid, -1::FLOAT AS reltuples,
    0::SMALLINT AS relchecks, false AS relhasindex, false AS relhasrules, false AS relhastriggers,
    false AS relhassubclass, false AS relrowsecurity, false AS relforcerowsecurity,
    false AS relispartition, 'p' AS relpersistence, 'd' AS relreplident,
    NULL::TEXT[] AS reloptions, NULL::TEXT[] AS relacl, NULL::TEXT AS relpartbound
FROM numbered_relations;

CREATE VIEW pg_attribute AS
SELECT attrelid, attname, attnum::SMALLINT AS attnum, coalesce(oid, 25) AS atttypid,
    -1 AS atttypmod, (SELECT size FROM known_types t WHERE t.oid = atttypid) AS attlen,
    false AS attnotnull, false AS atthasdef, false AS attisdropped, 0::UINTEGER AS attcollation,
    '' AS attidentity, '' AS attgenerated, '' AS attcompression, 'p' AS attstorage,
    -1 AS attstattarget
FROM (
    SELECT oid AS attrelid, unnest(names) AS attname, unnest(types) AS duckdb,
        generate_subscripts(names, 1) AS attnum
    FROM numbered_relations
) LEFT JOIN duckdb_to_oid USING (duckdb);

CREATE VIEW pg_type AS
SELECT oid, name AS typname, 11::UINTEGER AS typnamespace, 10::UINTEGER AS typowner, size AS typlen,
    'b'::ENUM('b') AS typtype, ','::ENUM(',') AS typdelim, element AS typelem,
    array_oid AS typarray,
    0::UINTEGER AS typrelid, 0::UINTEGER AS typbasetype, 0::UINTEGER AS typcollation, -1 AS typtypmod,
    false AS typnotnull, NULL::TEXT AS typdefault
FROM known_types;

CREATE VIEW pg_database AS
SELECT 1::UINTEGER AS oid, datname, 10::UINTEGER AS datdba, 6 AS encoding, 'C' AS datcollate,
    'C' AS datctype, false AS datistemplate, true AS datallowconn, NULL::TEXT[] AS datacl
FROM known_session;

CREATE VIEW pg_roles AS SELECT 10::UINTEGER AS oid, 'narrows' AS rolname, false AS rolsuper;

CREATE VIEW pg_tables AS
SELECT nspname AS schemaname, relname AS tablename, 'narrows' AS tableowner FROM known_relations;

CREATE VIEW information_schema_schemata AS
SELECT datname AS catalog_name, nspname AS schema_name, 'narrows' AS schema_owner
FROM known_session, pg_namespace;

CREATE VIEW information_schema_tables AS
SELECT datname AS table_catalog, nspname AS table_schema, relname AS table_name,
    'BASE TABLE' AS table_type, 'NO' AS is_insertable_into
FROM known_session, known_relations;

CREATE VIEW information_schema_columns AS
SELECT datname AS table_catalog, nspname AS table_schema, relname AS table_name,
    attname AS column_name, attnum::INTEGER AS ordinal_position, NULL::TEXT AS column_default,
    'YES' AS is_nullable, if(element = 0, shown, 'ARRAY') AS data_type,
    NULL::INTEGER AS character_maximum_length, NULL::INTEGER AS numeric_precision,
    NULL::INTEGER AS numeric_scale, 'pg_catalog' AS udt_schema, t.name AS udt_name
FROM known_session, numbered_relations r
JOIN pg_attribute ON attrelid = r.oid
JOIN known_types t ON t.oid = atttypid
ORDER BY table_schema, table_name, ordinal_position;

-- There are none of these.
CREATE TABLE information_schema_views (table_schema TEXT, table_name TEXT, view_definition TEXT);
CREATE TABLE pg_am (oid UINTEGER, amname TEXT);
CREATE TABLE pg_attrdef (oid UINTEGER, adrelid UINTEGER, adnum SMALLINT, adbin TEXT);
CREATE TABLE pg_collation (oid UINTEGER, collname TEXT, collnamespace UINTEGER);
CREATE TABLE pg_constraint (
    oid UINTEGER, conname TEXT, contype TEXT, conrelid UINTEGER, confrelid UINTEGER, conindid UINTEGER,
    conparentid UINTEGER, conkey SMALLINT[], connoinherit BOOLEAN, conislocal BOOLEAN,
    coninhcount INTEGER, convalidated BOOLEAN
);
CREATE TABLE pg_description (objoid UINTEGER, classoid UINTEGER, objsubid INTEGER, description TEXT);
CREATE TABLE pg_extension (oid UINTEGER, extname TEXT, extnamespace UINTEGER, extversion TEXT);
CREATE TABLE pg_index (indexrelid UINTEGER, indrelid UINTEGER, indisprimary BOOLEAN, indkey SMALLINT[]);
CREATE TABLE pg_inherits (
    inhrelid UINTEGER, inhparent UINTEGER, inhseqno INTEGER, inhdetachpending BOOLEAN
);
CREATE TABLE pg_policy (
    polname TEXT, polrelid UINTEGER, polcmd TEXT, polpermissive BOOLEAN, polroles UINTEGER[],
    polqual TEXT, polwithcheck TEXT
);
CREATE TABLE pg_publication (oid UINTEGER, pubname TEXT, puballtables BOOLEAN);
CREATE TABLE pg_publication_rel (prpubid UINTEGER, prrelid UINTEGER);
CREATE TABLE pg_range (rngtypid UINTEGER, rngsubtype UINTEGER, rngmultitypid UINTEGER);
CREATE TABLE pg_statistic_ext (
    oid UINTEGER, stxrelid UINTEGER, stxnamespace UINTEGER, stxname TEXT, stxkind TEXT[],
    stxstattarget INTEGER
);
CREATE TABLE pg_views (schemaname TEXT, viewname TEXT, definition TEXT);

CREATE MACRO current_setting
    (wanted) AS coalesce(
        (SELECT setting FROM pg_settings WHERE lower(pg_settings.name) = lower(wanted)),
        error('There is no setting ' || wanted || '. SHOW ALL lists them.')
    ),
    (wanted, may_lack) AS (
        SELECT setting FROM pg_settings WHERE lower(pg_settings.name) = lower(wanted)
    );
-- asyncpg turns this one off while it reads the catalog.
CREATE MACRO set_config(wanted, given, is_local) AS
    if(wanted = 'jit', given, error('set_config is not supported. Use SET.'));
CREATE MACRO version() AS 'PostgreSQL ' || current_setting('server_version');
CREATE MACRO current_database() AS (SELECT datname FROM known_session);
CREATE MACRO current_catalog() AS current_database();
CREATE MACRO current_schema() AS 'public';
CREATE MACRO current_schemas(implicit) AS if(implicit, ['pg_catalog', 'public'], ['public']);
CREATE MACRO current_user() AS (SELECT usename FROM known_session);
CREATE MACRO session_user() AS current_user();
CREATE MACRO user() AS current_user();
CREATE MACRO pg_backend_pid() AS (SELECT pid FROM known_session);
CREATE MACRO pg_is_in_recovery() AS false;
CREATE MACRO pg_advisory_unlock_all() AS NULL;

CREATE MACRO array_lower(items, dimension) AS if(len(items) > 0, 1, NULL);
CREATE MACRO array_upper(items, dimension) AS nullif(len(items), 0);
CREATE MACRO quote_ident(given) AS if(
    regexp_full_match(given, '[a-z_][a-z0-9_]*') AND NOT list_contains(keywords(), given),
    given,
    '"' || replace(given, '"', '""') || '"'
);
CREATE MACRO parse_ident(given) AS list_transform(
    regexp_extract_all(given, '"(?:[^"]|"")*"|[^.\s"]+'),
    lambda part: if(part[1] = '"', replace(part[2:-2], '""', '"'), lower(part))
);

CREATE MACRO format_type(wanted, modifier) AS (SELECT shown FROM known_types k WHERE k.oid = wanted);
CREATE MACRO to_regtype(wanted) AS (
    SELECT k.oid FROM known_types k WHERE lower(wanted) IN (k.name, k.shown)
);
CREATE MACRO to_regclass(wanted) AS (
    SELECT k.oid FROM numbered_relations k
    WHERE lower(k.relname) = lower(parse_ident(wanted)[-1])
        AND k.nspname = coalesce(parse_ident(wanted)[-2], 'public')
);
CREATE MACRO to_regnamespace(wanted) AS (SELECT k.oid FROM pg_namespace k WHERE k.nspname = wanted);
CREATE MACRO regtype_name(wanted) AS coalesce(format_type(wanted, NULL), '-');
CREATE MACRO regclass_name(wanted) AS (
    SELECT quote_ident(k.relname) FROM numbered_relations k WHERE k.oid = wanted
);
CREATE MACRO regnamespace_name(wanted) AS (SELECT k.nspname FROM pg_namespace k WHERE k.oid = wanted);
CREATE MACRO pg_table_is_visible(wanted) AS
    wanted IN (SELECT k.oid FROM numbered_relations k WHERE k.nspname = 'public');
CREATE MACRO pg_type_is_visible(wanted) AS true;
CREATE MACRO pg_get_userbyid(wanted) AS 'narrows';
CREATE MACRO pg_encoding_to_char(wanted) AS 'UTF8';
CREATE MACRO pg_relation_is_publishable(wanted) AS false;
CREATE MACRO pg_get_expr(tree, relation, pretty := false) AS NULL::TEXT;
CREATE MACRO pg_get_constraintdef(wanted, pretty := false) AS NULL::TEXT;
CREATE MACRO pg_partition_ancestors(wanted) AS NULL::UINTEGER;
CREATE MACRO pg_get_statisticsobjdef_columns(wanted) AS NULL::TEXT;
CREATE MACRO pg_table_size(wanted) AS NULL::BIGINT;
CREATE MACRO pg_size_pretty(size) AS format_bytes(size);
CREATE MACRO obj_description(wanted, catalog := NULL) AS NULL::TEXT;
CREATE MACRO col_description(wanted, number) AS NULL::TEXT;
