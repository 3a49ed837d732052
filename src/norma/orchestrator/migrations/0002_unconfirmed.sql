-- The part of cost_micros that is only a worst case.
ALTER TABLE runs ADD COLUMN unconfirmed_micros INTEGER NOT NULL DEFAULT 0;
