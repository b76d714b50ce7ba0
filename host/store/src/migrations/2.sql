-- How the time of day has been set, as JSON, so that ages do not jump with it.
ALTER TABLE node ADD COLUMN clock TEXT;

-- What a repository has been seen to serve: a layer, or all of an image. `item` is made of their digests.
-- `repository` is empty for a layer that needed no login.
CREATE TABLE served (
    repository TEXT NOT NULL,
    item TEXT NOT NULL,
    PRIMARY KEY (repository, item)
) STRICT, WITHOUT ROWID;
