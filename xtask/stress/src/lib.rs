pub struct Target;
impl Target {
    pub const ALL: [Target; 0] = [];
    pub fn mutate(&self, _: u64) {}
}
