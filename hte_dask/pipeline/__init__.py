"""Pipeline files: each table is a call of the public function of its name."""
