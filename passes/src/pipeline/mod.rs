//! Passes and their driver.
